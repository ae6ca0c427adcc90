from forwhom.cli.main import main

main()
