"""A life-cycle model that a user writes as a class.

    description/  what the class declares, and the numbers that follow from it for each point
    translation/  its methods as compiled code, and the memory of a solve
    stages/       the solver, written once in the compiler's subset; each stage runs for many indices at once

launch.py runs a stage on either back end, and solving.py takes the stages through the ages.
"""
