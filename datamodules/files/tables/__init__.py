"""Tables as people and instruments save them.

`text` turns bytes into lines, `rows` lines into cells, and `outline` finds the header and the data
among the rows. `names` reads the header, `cells` and `stamps` say what a number and a time look
like, and `table` reads the data.
"""
