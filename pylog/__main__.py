"""Run the command line as `python -m pylog`."""

from pylog._cli import main

if __name__ == "__main__":
    main()
