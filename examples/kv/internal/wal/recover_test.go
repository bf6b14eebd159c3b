package wal_test

import (
	"encoding/binary"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/examples/kv/internal/store"
	"github.com/duet/duet/examples/kv/internal/wal"
	"github.com/duet/duet/examples/kv/internal/wal/waltest"
)

// The fixture is synthetic data in version 1 of the format, which every release
// must open: never write it again. The snapshot has the keys "kept" and
// "deleted". The log has each kind of record but a flush, in frames of one block;
// the last but one sets "last" and the last is a seal.
const (
	fixture      = "testdata/version1"
	snapshotName = "00000002.snapshot"
	logName      = "00000002.log"
	block        = 4096
	lastFrame    = 3 * block
)

type files map[string][]byte

func readFiles(t testing.TB, dir string) files {
	names, err := fs.Glob(os.DirFS(dir), "*")
	require.NoError(t, err)
	all := files{}
	for _, name := range names {
		all[name], err = os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
	}
	return all
}

func (all files) write(t *testing.T) (dir string) {
	dir = t.TempDir()
	for name, content := range all {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	return dir
}

type item struct {
	value string
	store.Attributes
}

// load opens a folder, sets keys, and closes it.
func load(t *testing.T, dir string, keys ...string) (map[string]item, error) {
	data := store.New(0)
	defer data.Close()
	log, err := wal.Config{Reserve: 16 * block, Garbage: 1 << 20, Retry: time.Second}.Open(waltest.Folder{Path: dir}, data)
	if err != nil {
		return nil, err
	}
	data.Attach(log)
	tx, items := data.NewTx(), map[string]item{}
	tx.Scan(0, 1000, func(key []byte) { items[string(key)] = item{} })
	for key := range items {
		e := tx.Find([]byte(key))
		items[key] = item{string(e.Value()), e.Attributes()}
	}
	for _, key := range keys {
		require.NoError(t, tx.Find([]byte(key)).Set(nil, store.Attributes{}))
	}
	tx.Done()
	return items, log.Close()
}

func TestVersion1Opens(t *testing.T) {
	items, err := load(t, readFiles(t, fixture).write(t))
	require.NoError(t, err)
	assert.Equal(t, map[string]item{
		"kept":    {"from the snapshot", store.Attributes{Flags: 7}},
		"patched": {"ab\x00\x00cd", store.Attributes{}},
		"touched": {"t", store.Attributes{Expires: 1 << 50, Marks: store.Stale}},
		"last":    {"l", store.Attributes{}},
	}, items)

	flushed, err := load(t, readFiles(t, fixture+"-flush").write(t))
	require.NoError(t, err)
	assert.Equal(t, map[string]item{"after": {value: "a"}}, flushed)
}

func TestVersion1IsContinuedInAFileOfVersion2(t *testing.T) {
	before := readFiles(t, fixture)
	dir := before.write(t)
	items, err := load(t, dir, "new")
	require.NoError(t, err)
	after := readFiles(t, dir)
	assert.EqualValues(t, 2, after["00000003.log"][8])
	if old, kept := after[logName]; kept { // a snapshot may have replaced it already
		assert.Equal(t, before[logName][:len(old)], old)
	}
	again, err := load(t, dir)
	require.NoError(t, err)
	items["new"] = item{}
	assert.Equal(t, items, again)
}

// The fixture of version 2 is synthetic too, and must never be written again. Its
// snapshot has a limit of 2 MiB and swapped databases. Its log has every new kind of record.
func TestVersion2Opens(t *testing.T) {
	data := store.New(1) // below the logged limit
	defer data.Close()
	log, err := wal.Config{Reserve: 16 * block, Garbage: 1 << 20, Retry: time.Second}.Open(waltest.Folder{Path: readFiles(t, "testdata/version2").write(t)}, data)
	require.NoError(t, err)
	defer func() { assert.NoError(t, log.Close()) }()
	assert.True(t, data.ExceedsLoweredLimit(false))
	tx, values := data.NewTx(), map[store.Database]string{}
	defer tx.Done()
	for db := range store.Database(store.Databases) {
		if tx.Select(db); tx.Len() > 0 {
			values[db] = string(tx.Find([]byte("k")).Value())
		}
	}
	assert.Equal(t, map[store.Database]string{0: "set in 1", 1: "set in 0", 7: "set in 15", 9: "logged in 9"}, values)
}

func TestATornTailIsDroppedAndTheLogGoesOn(t *testing.T) {
	for name, tear := range map[string]func([]byte) []byte{
		"cut short": func(log []byte) []byte { return log[:lastFrame+40] },
		"header":    func(log []byte) []byte { log[lastFrame+3]++; return log },
		"records":   func(log []byte) []byte { log[lastFrame+40]++; return log },
	} {
		all := readFiles(t, fixture)
		all[logName] = tear(all[logName][:lastFrame+block])
		dir := all.write(t)
		items, err := load(t, dir, "new")
		require.NoError(t, err, name)
		assert.Len(t, items, 3, name)
		items, err = load(t, dir)
		require.NoError(t, err, name)
		assert.Contains(t, items, "new", name)
		assert.NotContains(t, items, "last", name)
	}
}

func TestDamageIsReportedAndNothingIsWritten(t *testing.T) {
	for name, damage := range map[string]func(files){
		"a file's header":             func(all files) { all[logName][25]++ },
		"a frame's header":            func(all files) { all[logName][block+17]++ },
		"a whole frame":               func(all files) { clear(all[logName][block : 2*block]) },
		"the last records, if sealed": func(all files) { all[logName][lastFrame+40]++ },
		"a snapshot's records":        func(all files) { all[snapshotName][block+40]++ },
		"a snapshot's end":            func(all files) { all[snapshotName] = all[snapshotName][:2*block] },
		"no snapshot":                 func(all files) { delete(all, snapshotName) },
		"no log":                      func(all files) { delete(all, logName) },
		"an empty log":                func(all files) { all[logName] = []byte{} },
		"another file":                func(all files) { all[logName] = all[snapshotName] },
	} {
		all := readFiles(t, fixture)
		all["00000003.log.new"] = []byte("left by a crash")
		damage(all)
		dir := all.write(t)
		_, err := load(t, dir)
		assert.ErrorIs(t, err, wal.ErrDamaged, name)
		assert.True(t, assert.ObjectsAreEqual(all, readFiles(t, dir)), name)
	}
}

func TestALaterVersionIsRefused(t *testing.T) {
	all := readFiles(t, fixture)
	header := all[logName]
	header[8] = 3
	binary.LittleEndian.PutUint32(header[32:], crc32.Checksum(header[:32], crc32.MakeTable(crc32.Castagnoli)))
	_, err := load(t, all.write(t))
	assert.ErrorContains(t, err, "version 3")
}

func FuzzOpen(f *testing.F) {
	f.Add(uint16(block+16), []byte{0xff, 0xff})
	f.Add(uint16(lastFrame+block), []byte{0})
	f.Fuzz(func(t *testing.T, offset uint16, scribble []byte) {
		all := readFiles(t, fixture)
		copy(all[logName][int(offset)%len(all[logName]):], scribble)
		dir := all.write(t)
		if items, err := load(t, dir); err == nil {
			again, err := load(t, dir)
			require.NoError(t, err)
			require.Equal(t, items, again)
		} else {
			require.Equal(t, all, readFiles(t, dir))
		}
	})
}
