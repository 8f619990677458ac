"""`python -m loanwood`, for where the `loanwood` program is not on the path."""

from loanwood.cli.app import main

if __name__ == "__main__":
    main()
