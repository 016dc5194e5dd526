"""All that differs between Windows and the other systems. posix.py describes each function."""

import sys

if sys.platform == "win32":
    from darknetpy.system import windows as _own
else:
    from darknetpy.system import posix as _own

UNFIT_FOR_NAMES = _own.UNFIT_FOR_NAMES
ProcessTree = _own.ProcessTree
adopt = _own.adopt
ask_for_stacks = _own.ask_for_stacks
command_line = _own.command_line
die_with_parent = _own.die_with_parent
exit_with_children = _own.exit_with_children
inheritance = _own.inheritance
interrupt_main_thread = _own.interrupt_main_thread
limit_memory = _own.limit_memory
manner_of_death = _own.manner_of_death
outlasting_the_console = _own.outlasting_the_console
peak_memory = _own.peak_memory
readable = _own.readable
replace = _own.replace
shared_number = _own.shared_number
signals_blocked = _own.signals_blocked
take_signals_as_rank = _own.take_signals_as_rank
