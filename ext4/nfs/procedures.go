package nfs

// nfsProcedures are those of RFC 1813, section 3.3, by number.
var nfsProcedures = []procedure{
	0:  {run: null, public: true},
	1:  {run: (*call).getattr},
	2:  {run: (*call).setattr, once: true},
	3:  {run: (*call).lookup},
	4:  {run: (*call).access},
	5:  {run: (*call).readlink},
	6:  {run: (*call).read},
	7:  {run: (*call).write},
	8:  {run: (*call).create, once: true},
	9:  {run: (*call).mkdir, once: true},
	10: {run: (*call).symlink, once: true},
	11: {run: (*call).mknod, once: true},
	12: {run: (*call).remove, once: true},
	13: {run: (*call).rmdir, once: true},
	14: {run: (*call).rename, once: true},
	15: {run: (*call).link, once: true},
	16: {run: (*call).readdir},
	17: {run: (*call).readdirplus},
	18: {run: (*call).fsstat},
	19: {run: (*call).fsinfo},
	20: {run: (*call).pathconf},
	21: {run: (*call).commit},
}
