from nightbridge.cli import main

main()
