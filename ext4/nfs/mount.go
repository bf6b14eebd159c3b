package nfs

import (
	"cmp"
	"errors"
	"io/fs"
	"net/netip"
	"path"
	"slices"
	"sync"
	"syscall"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/ext4/internal/volume"
)

const (
	maxMountPath = 1024
	// maxListed bounds the mounts that DUMP tells of, and the clients that EXPORT does. Both only inform.
	maxListed = 512
	// maxDepth ends the climb to the root on a volume whose directories form a ring.
	maxDepth = 4096
)

// mountProcedures are those of RFC 1813, section 5.2, by number.
var mountProcedures = []procedure{
	0: {run: null, public: true},
	1: {run: (*call).mount},
	2: {run: (*call).dumpMounts, public: true},
	3: {run: (*call).unmount},
	4: {run: (*call).unmountAll},
	5: {run: (*call).exports, public: true},
}

type mounted struct {
	client netip.Addr
	path   string
}

type mountList struct {
	mu   sync.Mutex
	list []mounted
}

func (l *mountList) add(m mounted) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Contains(l.list, m) {
		l.list = append(l.list[max(0, len(l.list)+1-maxListed):], m)
	}
}

func (l *mountList) drop(match func(mounted) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.list = slices.DeleteFunc(l.list, match)
}

func (l *mountList) all() []mounted {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.list)
}

func (c *call) mountArgument() mounted {
	return mounted{c.connection.client.Addr(), path.Join("/", string(c.args.bytes(maxMountPath)))}
}

func (c *call) mount() {
	m := c.mountArgument()
	if c.args.Error != nil {
		return
	}
	if node, err := c.findMount(m.path); c.status(err) {
		c.server.mounts.add(m)
		c.server.encodeHandle(&c.reply, node)
		c.reply.uint32(1, authSys) // the flavours
	}
}

// findMount admits any directory that the user could reach from the root.
func (c *call) findMount(name string) (volume.Node, error) {
	v := c.server.volume
	info, err := c.server.fsys.Stat(cmp.Or(name[1:], "."))
	switch {
	case errors.Is(err, fs.ErrInvalid), errors.Is(err, syscall.ELOOP):
		return volume.Node{}, syscall.EINVAL
	case err != nil:
		return volume.Node{}, errors.Unwrap(err)
	case !info.IsDir():
		return volume.Node{}, syscall.ENOTDIR
	}
	stat := info.Sys().(*ext4.Stat)
	found := volume.Node{Ino: stat.Inode, Generation: stat.Generation}
	for node, depth := found, 0; node != v.Root(); depth++ {
		parent, err := v.Lookup(node, "..")
		if err == nil {
			err = c.user.checkDir(&parent, maySearch)
		}
		if err != nil || depth == maxDepth {
			return volume.Node{}, cmp.Or[error](err, syscall.ENAMETOOLONG)
		}
		node = parent.Node
	}
	return found, nil
}

func (c *call) unmount() {
	if gone := c.mountArgument(); c.args.Error == nil {
		c.server.mounts.drop(func(m mounted) bool { return m == gone })
	}
}

func (c *call) unmountAll() {
	c.server.mounts.drop(func(m mounted) bool { return m.client == c.connection.client.Addr() })
}

// listedSize holds one item of either list.
const listedSize = 128 + maxMountPath

func (c *call) dumpMounts() {
	mounts := c.server.mounts.all()
	out := newEncoder(c.reserveTail((len(mounts) + 1) * listedSize))
	for _, m := range mounts {
		out.bool(true)
		out.string(m.client.String())
		out.string(m.path)
	}
	out.bool(false)
	c.tail = out.written()
}

func (c *call) exports() {
	clients := c.server.clients[:min(len(c.server.clients), maxListed)]
	out := newEncoder(c.reserveTail((len(clients) + 1) * listedSize))
	out.bool(true)
	out.string("/")
	for _, client := range clients {
		out.bool(true)
		out.string(client.String())
	}
	out.bool(false)
	out.bool(false)
	c.tail = out.written()
}
