from fpkd.cli import main

main()
