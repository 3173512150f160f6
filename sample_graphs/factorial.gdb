# Stop in the third recursive call.
break factorial:1
ignore 1 2
continue
backtrace
locals
disasm
# Return from it, and look at what came back.
delete
finish
print %2
continue
assert by_recursion == by_loop
stats
