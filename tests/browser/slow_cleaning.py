"""The `streamlit` command, except that cleaning up an image takes a second on any machine."""

import time

from streamlit.web.cli import main

from gaussviz.inference import inspection

prepare_for = inspection.prepare_for


def slowly(card, content, clean=True):
    time.sleep(1 if clean else 0)
    return prepare_for(card, content, clean)


if __name__ == "__main__":
    inspection.prepare_for = slowly
    main()
