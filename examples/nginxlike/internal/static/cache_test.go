package static

import (
	"fmt"
	"io/fs"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestHitTouchesNeitherHeapNorFiles(t *testing.T) {
	fsys := &watchedFS{files: tree()}
	site, now, request := newSite(fsys, testLimits), time.Now(), get("/a.css")
	conditional := get("/a.css")
	conditional.IfNoneMatch = []byte(`"a", ` + site.Respond(now, request).field("ETag"))
	zipped := with(get("/a.css"), "Accept-Encoding", "br, gzip;q=0.5")
	site.Respond(now, zipped)
	opens := fsys.opens
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		site.Respond(now, request)
		site.Respond(now, conditional)
		site.Respond(now, zipped)
	}))
	assert.Equal(t, opens, fsys.opens)
}

func TestUnchangedFileIsNotReadAgain(t *testing.T) {
	fsys := &watchedFS{files: tree()}
	site, now := newSite(fsys, testLimits), time.Now()
	site.Respond(now, get("/a.css"))
	reads := fsys.reads
	assert.Equal(t, "style", site.Respond(now.Add(time.Hour), get("/a.css")).text(t))
	assert.Equal(t, reads, fsys.reads)
	opens := fsys.opens
	site.Respond(now.Add(time.Hour), get("/a.css"))
	assert.Equal(t, opens, fsys.opens, "the check holds for a while")
}

func TestChangesAreNoticed(t *testing.T) {
	for name, c := range map[string]struct {
		after *fstest.MapFile
		want  string
	}{
		"size":      {file("longer"), "longer"},
		"time":      {&fstest.MapFile{Data: []byte("STYLE"), ModTime: written.Add(-1)}, "STYLE"},
		"too large": {file(large), large},
		"removed":   {nil, "404 Not Found\n"},
	} {
		t.Run(name, func(t *testing.T) {
			files, now := tree(), time.Now()
			site := newSite(files, testLimits)
			before := site.Respond(now, get("/a.css"))
			files["a.css"] = c.after
			if c.after == nil {
				delete(files, "a.css")
			}
			assert.Equal(t, "style", site.Respond(now.Add(testLimits.Recheck-1), get("/a.css")).text(t))
			after := site.Respond(now.Add(testLimits.Recheck), get("/a.css"))
			assert.Equal(t, c.want, after.text(t))
			assert.NotEqual(t, before.field("ETag"), after.field("ETag"))
		})
	}
}

func TestSecondWriteWithinOneTimestampIsNoticed(t *testing.T) {
	files := tree()
	site := newSite(files, testLimits)
	site.Respond(written, get("/a.css"))
	files["a.css"] = file("STYLE")
	assert.Equal(t, "STYLE", site.Respond(written.Add(time.Hour), get("/a.css")).text(t))
}

func numbered(count int) fstest.MapFS {
	files := fstest.MapFS{}
	for i := range count {
		files[fmt.Sprint(i)] = file(fmt.Sprint(i))
	}
	return files
}

func TestScanNeitherOverfillsNorEvictsWhatIsInUse(t *testing.T) {
	limits := Limits{FileBytes: 100, TotalBytes: 5 * entryOverhead, Recheck: time.Hour}
	fsys := &watchedFS{files: numbered(100)}
	site, now := newSite(fsys, limits), time.Now()
	for i := range 100 {
		site.Respond(now, get(fmt.Sprint("/", i)))
		opens := fsys.opens
		site.Respond(now, get("/0"))
		assert.Equal(t, opens, fsys.opens)
	}
	assert.Len(t, site.cache.entries, 4)
}

func TestCacheWithoutRoomStillServes(t *testing.T) {
	site := newSite(tree(), Limits{FileBytes: 100})
	assert.Equal(t, http.StatusOK, site.Respond(time.Now(), get("/")).Status)
	assert.Empty(t, site.cache.entries)
}

func TestConcurrentRequestsKeepTheAccounts(t *testing.T) {
	site := newSite(numbered(10), Limits{FileBytes: 100, TotalBytes: 5 * entryOverhead, Recheck: 10 * time.Microsecond})
	var clients sync.WaitGroup
	for client := range 8 {
		clients.Go(func() {
			for i := range 500 {
				name := fmt.Sprint(i * client % 10)
				assert.Equal(t, name, site.Respond(time.Now(), get("/"+name)).text(t))
			}
		})
	}
	clients.Wait()
	var size int64
	for _, e := range site.cache.entries {
		size += e.cost()
	}
	assert.Equal(t, size, site.cache.size)
	assert.Len(t, site.cache.entries, site.cache.queue.Len())
}

func TestSlowClientsCannotPinMoreThanTwiceTheCache(t *testing.T) {
	const size = 2 * trackedBytes
	files := fstest.MapFS{}
	for i := range 20 {
		files[fmt.Sprint(i)] = file(strings.Repeat("x", size))
	}
	site := newSite(files, Limits{FileBytes: size, TotalBytes: 3 * size, Recheck: time.Hour})
	var pinned []Response
	for name := range files {
		if r := site.Respond(time.Now(), get("/"+name)); r.Stream == nil {
			pinned = append(pinned, r)
		}
	}
	assert.Len(t, pinned, 6)
	require.Eventually(t, func() bool {
		runtime.GC()
		return site.cache.admits(size)
	}, time.Minute, time.Millisecond, "the room comes back")
}

func TestRetiredCacheKeepsNothing(t *testing.T) {
	site := newSite(tree(), testLimits)
	site.Respond(time.Now(), get("/"))
	site.cache.Retire()
	assert.Equal(t, "style", site.Respond(time.Now(), get("/a.css")).text(t))
	assert.Empty(t, site.cache.entries)
}

// A heldFS holds every read of a file until proceed is closed.
type heldFS struct {
	fstest.MapFS
	waiting, proceed chan struct{}
}

type heldFile struct {
	seekableFile
	fsys heldFS
}

func (g heldFS) Open(name string) (fs.File, error) {
	file, err := g.MapFS.Open(name)
	if err != nil {
		return nil, err
	}
	return heldFile{file.(seekableFile), g}, nil
}

func (f heldFile) ReadAt(p []byte, offset int64) (int, error) {
	f.fsys.waiting <- struct{}{}
	<-f.fsys.proceed
	return f.seekableFile.ReadAt(p, offset)
}

func TestFilesBeingReadCountAgainstTheCache(t *testing.T) {
	const size = 2 * trackedBytes
	fsys := heldFS{fstest.MapFS{}, make(chan struct{}), make(chan struct{})}
	for i := range 6 {
		fsys.MapFS[fmt.Sprint(i)] = file(strings.Repeat("x", size))
	}
	site := newSite(fsys, Limits{FileBytes: size, TotalBytes: 3 * size, Recheck: time.Hour})
	var clients sync.WaitGroup
	for name := range fsys.MapFS {
		clients.Go(func() { site.Respond(time.Now(), get("/"+name)) })
		<-fsys.waiting
	}
	assert.False(t, site.cache.admits(size))
	close(fsys.proceed)
	clients.Wait()
}

func TestSlowClientsHoldOnlySoManyLargeListings(t *testing.T) {
	files := fstest.MapFS{}
	for i := range 200 {
		files[fmt.Sprintf("%0250d", i)] = file("")
	}
	site := NewSite(files, Options{Listings: true}, NewCache(testLimits))
	var slow Response
	for range maxLargeListings {
		slow = site.Respond(time.Now(), get("/"))
		require.Equal(t, http.StatusOK, slow.Status)
	}
	assert.Equal(t, http.StatusServiceUnavailable, site.Respond(time.Now(), get("/")).Status)
	assert.Contains(t, slow.text(t), "</ul>")
	assert.Equal(t, http.StatusOK, site.Respond(time.Now(), get("/")).Status)
}
