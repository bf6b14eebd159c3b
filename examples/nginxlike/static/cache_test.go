package static

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestHitTouchesNeitherHeapNorFiles(t *testing.T) {
	fsys := &watchedFS{files: tree()}
	site, now, request := NewSite(fsys, testLimits), time.Now(), get("/a.css")
	conditional := request
	conditional.IfNoneMatch = []byte(`"a", ` + site.Respond(now, request).field("ETag"))
	opens := fsys.opens
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		site.Respond(now, request)
		site.Respond(now, conditional)
	}))
	assert.Equal(t, opens, fsys.opens)
}

func TestUnchangedFileIsNotReadAgain(t *testing.T) {
	fsys := &watchedFS{files: tree()}
	site, now := NewSite(fsys, testLimits), time.Now()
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
			site := NewSite(files, testLimits)
			before := site.Respond(now, get("/a.css"))
			if files["a.css"] = c.after; c.after == nil {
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
	site := NewSite(files, testLimits)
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
	site, now := NewSite(fsys, limits), time.Now()
	for i := range 100 {
		site.Respond(now, get(fmt.Sprint("/", i)))
		opens := fsys.opens
		site.Respond(now, get("/0"))
		assert.Equal(t, opens, fsys.opens)
	}
	assert.Len(t, site.cache.entries, 4)
}

func TestCacheWithoutRoomStillServes(t *testing.T) {
	site := NewSite(tree(), Limits{FileBytes: 100})
	assert.Equal(t, http.StatusOK, site.Respond(time.Now(), get("/")).Status)
	assert.Empty(t, site.cache.entries)
}

func TestConcurrentRequestsKeepTheAccounts(t *testing.T) {
	site := NewSite(numbered(10), Limits{FileBytes: 100, TotalBytes: 5 * entryOverhead, Recheck: 10 * time.Microsecond})
	var clients sync.WaitGroup
	for client := range 8 {
		clients.Go(func() {
			for i := range 500 {
				name := fmt.Sprint(i * client % 10)
				assert.Equal(t, name, string(site.Respond(time.Now(), get("/"+name)).Body))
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
