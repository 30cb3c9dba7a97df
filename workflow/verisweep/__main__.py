from verisweep.cli import main

main()
