package nfs

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/internal/testkit/testdisk"
	v3 "github.com/duet/duet/internal/testkit/testdisk/nfsclient"
)

// scripted is a client that has sent everything already.
type scripted struct {
	net.Conn
	io.Reader
	t *testing.T
}

func (s scripted) Read(p []byte) (int, error)     { return s.Reader.Read(p) }
func (scripted) Close() error                     { return nil }
func (scripted) LocalAddr() net.Addr              { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }
func (scripted) SetReadDeadline(time.Time) error  { return nil }
func (scripted) SetWriteDeadline(time.Time) error { return nil }

func (s scripted) Write(reply []byte) (int, error) {
	assert.Zero(s.t, len(reply)%4)
	assert.EqualValues(s.t, lastFragment|(len(reply)-markSize), binary.BigEndian.Uint32(reply))
	return len(reply), nil
}

// A rewindingDisk is put back far sooner than an image is copied.
type rewindingDisk struct {
	*testdisk.Memory
	mu      sync.Mutex
	written [][2]int64
}

func (d *rewindingDisk) WriteAt(p []byte, off int64) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.written = append(d.written, [2]int64{off, off + int64(len(p))})
	return d.Memory.WriteAt(p, off)
}

func (d *rewindingDisk) rewind(image []byte) {
	for _, span := range d.written {
		_, _ = d.Memory.WriteAt(image[span[0]:span[1]], span[0])
	}
	d.written = nil
	_ = d.Sync()
}

// FuzzConnection feeds a stream to the parsers of records, calls and every procedure's arguments.
func FuzzConnection(f *testing.F) {
	disk := emptyDisk()
	r := export(f, Config{}, open(f, disk))
	root, file, link := r.root, r.create(r.root, "file", 0o666), r.Make(v3.Symlink, r.root, "link", noSettings, "file")
	r.Write(file, 0, fileSync, []byte("data"))
	r.Make(v3.Mkdir, root, "dir", noSettings)
	r.stop()
	image, zero := disk.Durable(), uint64(0)
	add := func(record []byte) { f.Add(append(v3.Args{lastFragment | len(record)}.Encode(), record...)) }
	all := v3.Args{true, 0o644, true, 1, true, 1, true, uint64(9), clientTime, zero, serverTime}
	for procedure, args := range []v3.Args{
		{}, {file}, {file, all, false}, {root, "file"}, {file, 63}, {link}, {file, zero, 9}, {file, zero, 1, 1, "x"},
		{root, "new", 0, all}, {root, "new", all}, {root, "new", all, "target"}, {root, "new", 3, all, 1, 2},
		{root, "file"}, {root, "dir"}, {root, "file", root, "link"}, {file, root, "new"},
		{root, zero, zero, 300}, {root, zero, zero, 300, 600}, {root}, {root}, {root}, {file, zero, 0},
	} {
		add(r.Record(v3.NFS, 3, procedure, args))
	}
	for procedure := range 6 {
		add(r.Record(v3.Mount, 3, procedure, "/dir"))
		add(r.Record(v3.Portmap, 2, procedure, v3.NFS, 3, 6, 0))
		add(r.Record(v3.Portmap, 4, procedure, v3.NFS, 3, "tcp", "", ""))
	}
	scratch := &rewindingDisk{Memory: testdisk.NewMemory(image)}
	f.Fuzz(func(t *testing.T, stream []byte) {
		defer scratch.rewind(image)
		fsys, err := ext4.Config{Volatile: true}.Open(scratch)
		require.NoError(t, err)
		s := newServer(Config{}, fsys, 2049)
		newConnection(s, scripted{Reader: bytes.NewReader(stream), t: t}, netip.MustParseAddrPort("127.0.0.1:700"), true).serve(t.Context())
		require.True(t, s.memory.TryAcquire(serverMemory), "a buffer was not given back")
		require.NoError(t, fsys.Close())
	})
}
