from knowclust.cli.main import main

main()
