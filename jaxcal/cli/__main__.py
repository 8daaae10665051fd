"""``python -m jaxcal.cli``, for when the ``jaxcal`` script is not on the path."""

from jaxcal.cli.app import main

if __name__ == "__main__":
    main()
