"""The one engine that plays episodes, and the runners that give it tickets."""
