from ranon.cli.main import main

main()
