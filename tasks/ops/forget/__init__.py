"""Erase a user, an interaction or a document from everything in a workspace.

A user takes along the sessions in which no other user appears. An example stays if another interaction has the same
query and answer. An instruction goes if its cluster held an erased step, and unless it was rejected, the next run
writes it again from the rest. What outcomes taught the documents' ranking is left out until that run.
"""
