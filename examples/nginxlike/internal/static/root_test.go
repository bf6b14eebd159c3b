package static

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// enterRoot makes an empty root the working directory.
func enterRoot(t *testing.T) *Root {
	dir := filepath.Join(t.TempDir(), "root")
	require.NoError(t, os.Mkdir(dir, 0o755))
	t.Chdir(dir)
	root, err := OpenRoot(dir)
	require.NoError(t, err)
	t.Cleanup(func() { _ = root.Close() })
	return root
}

func write(t *testing.T, name, content string) {
	require.NoError(t, os.WriteFile(name, []byte(content), 0o644))
	require.NoError(t, os.Chtimes(name, written, written))
}

func TestNothingLeavesTheRoot(t *testing.T) {
	root := enterRoot(t)
	volume, err := Confine(os.DirFS("..").(fs.ReadLinkFS), "/../root/")
	require.NoError(t, err)
	write(t, "../outside", "private")
	write(t, "inside", "public")
	outside, err := filepath.Abs("../outside")
	require.NoError(t, err)
	require.NoError(t, os.Mkdir("dir", 0o755))
	for name, target := range map[string]string{
		"alias": "dir/../inside", "relative": "../outside", "absolute": outside, "up": "..", "loop": "loop",
		"dangling": "absent", "round": "../root/inside", "self": ".", "dir/back": "..", "through": "inside/../inside", "inside.gz": "../outside", "dir/index.html": "../../outside",
	} {
		require.NoError(t, os.Symlink(target, name))
	}
	for path, status := range map[string]int{
		"/alias": 200, "/relative": 403, "/absolute": 403, "/up": 403, "/up/outside": 403, "/up/absent": 403, "/dir/": 403,
		"/../outside": 404, "/" + outside: 404, "/loop": 403, "/dangling": 404, "/inside/x": 404, "/" + strings.Repeat("n", 300): 404,
		"/round": 403, "/self/self/inside": 200, "/dir/back/inside": 200, "/dir/back/up/outside": 403, "/through": 404, "/inside": 200,
	} {
		for _, fsys := range []fs.FS{root, volume} {
			r := newSite(fsys, testLimits).Respond(time.Now(), with(get(path), "Accept-Encoding", "gzip"))
			assert.Equal(t, status, r.Status, "%T %s", fsys, path)
			assert.NotContains(t, r.text(t), "private")
		}
	}
	_, err = Confine(os.DirFS(".").(fs.ReadLinkFS), "inside")
	assert.ErrorIs(t, err, syscall.ENOTDIR)
}

func TestFIFOHangsNothing(t *testing.T) {
	root := enterRoot(t)
	require.NoError(t, syscall.Mkfifo("index.html", 0o644))
	site := newSite(root, testLimits)
	for path, status := range map[string]int{"/": 403, "/index.html": 403, "/index.html/": 404, "/index.html/x": 404} {
		assert.Equal(t, status, site.Respond(time.Now(), get(path)).Status, path)
	}
	_, err := openRegular(root, "index.html", representation{}) // as if it had just taken a file's place
	assert.ErrorIs(t, err, fs.ErrPermission)
	_, err = OpenRoot("index.html")
	assert.ErrorIs(t, err, syscall.ENOTDIR)
}

func TestReplacementWithTheSameSizeAndTimeIsNoticed(t *testing.T) {
	site, now := newSite(enterRoot(t), testLimits), time.Now()
	write(t, "page", "old")
	write(t, "next", "new")
	assert.Equal(t, "old", site.Respond(now, get("/page")).text(t))
	require.NoError(t, os.Rename("next", "page"))
	assert.Equal(t, "new", site.Respond(now.Add(testLimits.Recheck), get("/page")).text(t))
}

func TestGrowingFileKeepsItsAnnouncedLength(t *testing.T) {
	site := newSite(enterRoot(t), testLimits)
	write(t, "log", large)
	r := site.Respond(time.Now(), get("/log"))
	write(t, "log", large+"more")
	assert.Equal(t, large, r.text(t))
}

func TestDotfilesAreHiddenUnlessAllowed(t *testing.T) {
	files := fstest.MapFS{}
	public := map[string]bool{".env": false, ".git/config": false, "a/.b/c": false, ".well-known/.x": false, "a/.well-known/b": false, ".well-known/a/b": true, "a.b/c.": true}
	for name := range public {
		files[name] = file("x")
	}
	for _, allowed := range []bool{false, true} {
		site := NewSite(files, Options{Dotfiles: allowed, Listings: true}, NewCache(testLimits))
		for name, isPublic := range public {
			assert.Equal(t, allowed || isPublic, site.Respond(time.Now(), get("/"+name)).Status != 404, name)
		}
		for _, directory := range []string{"/.git", "/.git/"} {
			assert.Equal(t, allowed, site.Respond(time.Now(), get(directory)).Status != 404, directory)
		}
	}
}

func TestPrivateFilesAreHiddenUnderAnyName(t *testing.T) {
	root, private := enterRoot(t), new(PrivateFiles)
	for name, content := range map[string]string{"key": "secret", "copy": "secret", "config": "settings", "page": "public"} {
		write(t, name, content)
	}
	require.NoError(t, errors.Join(os.Symlink("config", "index.html"), os.Link("config", "linked")))
	private.AddWithCopies("key")
	private.Add("config")
	require.NoError(t, os.Rename("key", "key.old"))
	write(t, "key", "a renewed secret")
	site := NewSite(root, Options{Index: []string{"index.html"}, Dotfiles: true, Private: private}, NewCache(testLimits))
	for _, path := range []string{"/key", "/key.old", "/copy", "/config", "/linked", "/"} {
		assert.Equal(t, 404, site.Respond(time.Now(), get(path)).Status, path)
	}
	assert.Equal(t, "public", site.Respond(time.Now(), get("/page")).text(t))
}

func TestTheRootFollowsItsPath(t *testing.T) {
	t.Chdir(t.TempDir())
	release := func(dir, content string) {
		require.NoError(t, os.Mkdir(dir, 0o755))
		write(t, dir+"/page", content) // each has the same size and time
	}
	release("v1", "one")
	require.NoError(t, os.Symlink("v1", "current"))
	root, err := OpenRoot("current")
	require.NoError(t, err)
	site, now := newSite(root, testLimits), time.Now()
	afterRecheck := func() Response {
		now = now.Add(testLimits.Recheck)
		return site.Respond(now, get("/page"))
	}
	assert.Equal(t, "one", afterRecheck().text(t))
	release("v2", "two")
	require.NoError(t, errors.Join(os.Symlink("v2", "next"), os.Rename("next", "current")))
	assert.Equal(t, "two", afterRecheck().text(t))

	time.Sleep(20 * time.Millisecond) // the kernel's clock for files is coarse
	require.NoError(t, os.Remove("v2/page"))
	write(t, "v2/page", "2nd")
	assert.Equal(t, "2nd", afterRecheck().text(t), "a new file may get the old one's inode")

	require.NoError(t, os.RemoveAll("v2"))
	assert.Equal(t, 404, afterRecheck().Status)
	release("v2", "new")
	assert.Equal(t, "new", afterRecheck().text(t))
}
