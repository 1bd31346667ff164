"""What all tables share: their headers, their cells and their times."""
