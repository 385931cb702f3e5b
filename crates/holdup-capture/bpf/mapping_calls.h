// The system calls that change an address space's code, or end it.
#pragma once

#include "kernel.h"

#define PROT_EXEC 4
#define MAP_ANONYMOUS 0x20
#define SHM_EXEC 0100000
#define EXIT_32_BIT 1

enum mapping_call { MAPS_NO_FILE, MAPS_FILE, MAPS_FILE_AS_CODE, MAKES_CODE };

INLINE enum mapping_call mapping_call(struct pt_regs *regs, long call)
{
	if (call == __NR_mmap && !(call_argument(regs, 3) & MAP_ANONYMOUS))
		return call_argument(regs, 2) & PROT_EXEC ? MAPS_FILE_AS_CODE : MAPS_FILE;
	if (call == __NR_mprotect || call == __NR_pkey_mprotect)
		return call_argument(regs, 2) & PROT_EXEC ? MAKES_CODE : MAPS_NO_FILE;
	return call == __NR_shmat && call_argument(regs, 2) & SHM_EXEC ? MAPS_FILE_AS_CODE : MAPS_NO_FILE;
}

// The calls that take the caller's stack away before they are over.
INLINE bool ends_address_space(long call)
{
	return call == __NR_exit_group || call == __NR_exit || call == __NR_execve || call == __NR_execveat;
}

INLINE bool never_returns(u32 call, bool is_32_bit)
{
	return is_32_bit ? call == EXIT_32_BIT || call == EXIT_GROUP_32_BIT : call == __NR_exit || call == __NR_exit_group;
}
