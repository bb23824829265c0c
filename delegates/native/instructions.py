"""The instructions of a plan, which the driver walks. Each is four int64 words.

| first word | then | meaning |
|---|---|---|
| a kernel's address | words, table, rows | Calls the kernel. |
| END | status | Returns the status: DONE or FAILED. |
| CLEAR | address, count | Sets bytes to zero. |
| PARALLEL | tasks, count, helpers | Shares out tasks, and waits for them all. A task is (first call, calls). |
| JUMP | target, cycles | A loop's jump back says what a turn costs, so that the driver can pause for Ctrl-C. |
| JUMP_IF, JUMP_UNLESS | target, address | Jumps if the byte at the address is not zero, or if it is. |
"""

WORD = 8
INSTRUCTION_WORDS = 4
INSTRUCTION_BYTES = INSTRUCTION_WORDS * WORD
OPCODES = END, CLEAR, PARALLEL, JUMP, JUMP_IF, JUMP_UNLESS = range(6)
DONE, FAILED = range(2)

MAILBOX_BYTES = 128
"""A team's memory is one of these for the caller, and one for each worker."""
