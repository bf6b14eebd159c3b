package nvme

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/duet/duet/internal/operations/devicelabel"
	"github.com/duet/duet/internal/system/sysfs"
	"github.com/duet/duet/nvme/internal/tcp"
)

// An Identity tells a device, or a partition of it, from the others that this machine can reach.
type Identity struct {
	// Name is the same for all URLs of the device, whatever their other options.
	// URLs of tcp:// must agree in the host, the NQN and the option ns.
	Name string
	// Path is the file whose permissions decide who may open the device. It is empty on tcp://.
	Path string
}

// Identify returns the identity of the device at url, without opening it.
func Identify(url string) (id Identity, err error) {
	at, err := parseURL(url)
	if err == nil {
		id, err = at.identify()
	}
	if err != nil {
		return Identity{}, &fs.PathError{Op: "open", Path: url, Err: err}
	}
	return id, nil
}

func (at location) identify() (id Identity, err error) {
	switch at.scheme {
	case "file":
		id.Path = at.target
		id.Name, err = fileIdentity(id.Path)
	case "vhost-user":
		// The socket is made anew when its back end restarts, but its folder stays.
		resolved, _ := filepath.EvalSymlinks(at.target)
		id.Path = cmp.Or(resolved, at.target)
		id.Name, err = fileIdentity(filepath.Dir(id.Path))
		id.Name += " " + filepath.Base(id.Path)
	case "pci":
		var address sysfs.PCIAddress
		address, err = sysfs.ParsePCIAddress(at.target)
		group, _ := sysfs.Host.IOMMUGroup(string(address))
		id = Identity{Name: string(address), Path: "/dev/vfio/" + cmp.Or(group, "vfio")}
	case "tcp":
		id.Name, err = tcp.Normalize(at.target)
	}
	namespace, _ := strconv.Atoi(at.options.Get("ns")) // opening reports a bad number
	id.Name = fmt.Sprintf("%s %s ns %d partition %d", at.scheme, id.Name, max(namespace, 1), at.partition)
	return id, err
}

func fileIdentity(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	stat := info.Sys().(*syscall.Stat_t)
	if info.Mode()&fs.ModeDevice != 0 {
		return fmt.Sprint("device ", stat.Rdev), nil
	}
	return fmt.Sprint(stat.Dev, ":", stat.Ino), nil
}

type labelled = devicelabel.Carrier

// attachLabel lets a volume on the device offer its snapshots under the device's name.
// A file that is open only for reading needs none, because other readers can open it too.
func (d *Device) attachLabel(at location) {
	id, err := at.identify()
	if err != nil || d.info.ReadOnly && at.scheme == "file" {
		return
	}
	d.labelled = devicelabel.New(devicelabel.Label{Name: id.Name, Describe: func() json.RawMessage {
		text, _ := json.Marshal(d.Describe()) // which has only numbers and strings
		return text
	}})
}
