from hytq.cli.main import main

main()
