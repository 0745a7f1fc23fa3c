"""The optimal poset for any table of local scores, by branch and bound. See the manual's theory page for the method.

A set of nodes is a bitmask in one integer. A *block* (lower_set, members) is the subproblem of finding the best poset
on ``members``, each of which may also have any parents in ``lower_set``. A *state* is the list of blocks that remain to
be solved.

Every search in this package takes a threshold. A result at or below the threshold is an upper bound, and a result above
it is final.
"""
