"""Files that say what happens when in a recording: NIST's formats, TextGrids and HTK labels."""
