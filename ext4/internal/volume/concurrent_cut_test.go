package volume

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/duet/duet/internal/testkit/faultdisk"
)

// A syncedFile is what a sync promised, and a crash that came just after it.
type syncedFile struct {
	node    Node
	data    []byte
	crashed *faultdisk.Disk
}

// Syncs of several files, on a disk that is often full, mix all three ways to
// durability: an ordinary commit, data journaling, and a flush of contents alone.
func TestPowerCutsAfterConcurrentSyncs(t *testing.T) {
	const workers = 5
	for seed := range uint64(1 + *cutsFlag/60) {
		f := mount(t, recipe{2 * mib, "-b 1024 -N 64"}.disk(t), Options{CacheBytes: 1})
		f.create("ballast", make([]byte, f.Usage().FreeBytes-int64(100+seed%3*200)*kib))
		f.startDataJournal()
		f.dev.SetHook(func(faultdisk.Op, int64, int) error { runtime.Gosched(); return nil })
		var all errgroup.Group
		var synced [workers][]syncedFile
		for w := range workers {
			n := f.create(fmt.Sprint(w), nil)
			all.Go(func() (err error) {
				synced[w], err = f.changeAndSync(n, rand.New(rand.NewPCG(*firstSeed+seed, uint64(w))))
				return err
			})
		}
		require.NoError(t, all.Wait())
		f.finish()
		for _, files := range synced {
			for _, s := range files {
				mount(t, s.crashed, Options{ReadOnly: true}).holds(s.node, s.data)
			}
		}
		mount(t, synced[0][len(synced[0])/2].crashed, Options{}).finish()
	}
}

func (f fixture) changeAndSync(n Node, random *rand.Rand) (synced []syncedFile, err error) {
	var data []byte
	for range 80 {
		off, size := len(data), 1+random.IntN(3000)
		if choice := random.IntN(20); choice < 12 {
			off = random.IntN(len(data) + 1)
			switch choice {
			case 0:
				size += 70 * kib
			case 1:
				data = data[:off]
				_, err = f.Change(n, Change{Size: new(int64(off))})
			}
		}
		p := noise(random.Uint64(), size)
		written, writeErr := f.WriteAt(n, p, int64(off))
		if errors.Is(writeErr, syscall.ENOSPC) {
			writeErr = nil
		}
		if err := cmp.Or(err, writeErr, f.SyncData(n)); err != nil {
			return nil, err
		}
		data = resized(data, max(len(data), off+written))
		copy(data[off:], p[:written])
		synced = append(synced, syncedFile{n, data, f.dev.Crash(random.Uint64())})
	}
	return synced, nil
}
