from robustqa.cli import main

main()
