// The path behind a file descriptor. It is sent once, and records refer to it by an id.
// stream/paths.rs is the other half.
#pragma once

#include "memo.h"
#include "message.h"

#define KNOWN_PATHS 4096
#define MAX_PATH_STEPS 48
#define PATH_CUT 1

RECORD(RECORD_PATH, FIRST_OWN_RECORD, struct message_head)

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct qstr {
	u64 hash_len;
	const char *name;
};

struct super_block {
	unsigned long s_magic;
};

struct inode {
	unsigned short i_mode;
	unsigned long i_ino;
	struct super_block *i_sb;
};

struct dentry {
	struct dentry *d_parent;
	struct qstr d_name;
	struct inode *d_inode;
};

struct vfsmount {
	struct dentry *mnt_root;
};

struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
};

struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
};

struct file {
	struct path f_path;
	struct inode *f_inode;
	void *private_data;
};

struct fdtable {
	unsigned int max_fds;
	struct file **fd;
};

struct files_struct {
	struct fdtable *fdt;
};

struct fs_struct {
	struct path root;
};

struct task_struct___files {
	struct files_struct *files;
	struct fs_struct *fs;
};

#pragma clang attribute pop

// The ids that user space has been told, each at its remainder. It keeps the same table.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, KNOWN_PATHS);
	__type(key, u32);
	__type(value, u64);
} known_paths SEC(".maps");

struct place {
	u64 dentry, mount;
};

// Moves up by one name, which it appends, or across one mount. Zero at the root.
GLOBAL int climb(struct message *message, struct place *place)
{
	if (!message || !place)
		return 0;
	struct dentry *dentry = (void *)place->dentry, *parent = BPF_CORE_READ(dentry, d_parent);
	struct mount *mount = (void *)place->mount;
	if (dentry == BPF_CORE_READ(mount, mnt.mnt_root)) {
		*place = (struct place){ (u64)BPF_CORE_READ(mount, mnt_mountpoint), (u64)BPF_CORE_READ(mount, mnt_parent) };
		return place->mount != (u64)mount;
	}
	place->dentry = (u64)parent;
	if (append(message, ITEM_DATA, (u64)BPF_CORE_READ(dentry, d_name.name), 256, KERNEL_STRING))
		message->head.flags = PATH_CUT;
	// Pipes and sockets are their own parents.
	return parent != dentry;
}

// Appends the names of a file's path, innermost first, up to the thread's own root.
GLOBAL int append_path(struct message *message, u64 task_at, u64 file_at)
{
	struct task_struct___files *task = (void *)task_at;
	struct file *file = (void *)file_at;
	if (!message)
		return 0;
	u64 inner = bpf_core_field_offset(((struct mount *)0)->mnt);
	struct place place = { (u64)BPF_CORE_READ(file, f_path.dentry), (u64)BPF_CORE_READ(file, f_path.mnt) - inner };
	struct place root = { (u64)BPF_CORE_READ(task, fs, root.dentry), (u64)BPF_CORE_READ(task, fs, root.mnt) - inner };
	message->head.arguments[0] = BPF_CORE_READ(file, f_inode, i_sb, s_magic);
	message->head.arguments[1] = BPF_CORE_READ(file, f_inode, i_ino);
	for (int step = 0; (place.dentry != root.dentry || place.mount != root.mount) && climb(message, &place); step++) {
		if (step == MAX_PATH_STEPS) {
			message->head.flags = PATH_CUT;
			break;
		}
	}
	return 0;
}

GLOBAL int send_path(u64 task_at, u64 file_at, u64 id)
{
	struct shared *shared = shared_state();
	struct message *message = shared ? begin_message(RECORD_PATH) : NULL;
	if (!message)
		return -1;
	message->head.files[0] = id;
	append_path(message, task_at, file_at);
	return send_message(shared, message);
}

// The address of a descriptor's file, or 0 if it is not open.
INLINE u64 file_of_descriptor(struct task_struct *task, u32 fd)
{
	struct fdtable *table = ((struct task_struct___files *)task)->files->fdt;
	return fd < table->max_fds ? PEEK_AT(u64, table->fd + fd) : 0;
}

// The id of a descriptor's path, or 0 if it is not open.
GLOBAL u64 path_of_descriptor(u64 task_at, u32 fd)
{
	struct task_struct___files *task = (void *)task_at;
	struct fdtable *table = BPF_CORE_READ(task, files, fdt);
	struct file *file = NULL;
	if (fd >= BPF_CORE_READ(table, max_fds) || bpf_probe_read_kernel(&file, 8, BPF_CORE_READ(table, fd) + fd) || !file)
		return 0;
	// The kernel reuses its objects, and a rename keeps them.
	struct dentry *dentry = BPF_CORE_READ(file, f_path.dentry);
	u64 id = mix(mix((u64)dentry, (u64)BPF_CORE_READ(file, f_path.mnt)), BPF_CORE_READ(file, f_inode, i_ino));
	id = mix(mix(id, BPF_CORE_READ(dentry, d_name.hash_len)), BPF_CORE_READ(dentry, d_parent, d_name.hash_len));
	u32 index = id % KNOWN_PATHS;
	u64 *known = bpf_map_lookup_elem(&known_paths, &index);
	if (!known || (*known != id && send_path(task_at, (u64)file, id)))
		return 0;
	return *known = id;
}
