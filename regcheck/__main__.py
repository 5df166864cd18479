import sys

from regcheck.cli import program

if __name__ == "__main__":
    sys.exit(program())
