//go:build linux

package suite

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/duet/duet/bench/internal/process"
)

// ganeshaConfig takes the two ports and the exported folder.
const ganeshaConfig = `
NFS_CORE_PARAM {
	Protocols = 3;
	NFS_Port = %d;
	MNT_Port = %d;
	Enable_UDP = false;
	Enable_NLM = false;
	Enable_RQUOTA = false;
	Enable_NFS_Stats = false;
}
NFS_KRB5 { Active_krb5 = false; }
NFSv4 { Graceless = true; RecoveryRoot = /run/recovery; }
EXPORT {
	Export_Id = 1;
	Path = %q;
	Protocols = 3;
	Transports = TCP;
	Access_Type = RW;
	Squash = No_Root_Squash;
	SecType = sys;
	FSAL { Name = VFS; }
}
`

// ganeshaScript runs in a mount namespace of its own, where the folder $1 takes
// the place of /run and /var/lib/nfs. So neither daemon meets the machine's rpcbind,
// D-Bus or state. Ganesha does not start unless it can register with an rpcbind.
const ganeshaScript = `
set -e
mount --no-mtab --bind "$1" /run
[ ! -d /var/lib/nfs ] || mount --no-mtab --bind "$1" /var/lib/nfs
rpcbind -f &
until rpcinfo -T tcp 127.0.0.1 rpcbind >/dev/null 2>&1; do kill -0 $!; sleep 0.02; done
exec ganesha.nfsd -F -L STDERR -f /run/ganesha.conf -p /run/ganesha.pid
`

// ganeshaPeer exports the disk's folder of its own name.
func (w *Workspace) ganeshaPeer(name string) Contestant {
	state := w.scratchPath(name)
	c := peer(name, kernelRig, process.Command{Args: []string{"unshare", "--mount", "--propagation", "private", "sh", "-c", ganeshaScript, "sh", state}})
	c.tools = []string{"ganesha.nfsd", "rpcbind", "rpcinfo"}
	c.prepare = func() error {
		config := fmt.Appendf(nil, ganeshaConfig, nfsPort, mountPort, w.disk.path(name))
		return errors.Join(w.disk.makeFolder(name), os.RemoveAll(state), os.Mkdir(state, 0o755),
			os.WriteFile(filepath.Join(state, "ganesha.conf"), config, 0o644))
	}
	return c
}
