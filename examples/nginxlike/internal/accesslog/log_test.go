package accesslog

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var sample = Entry{
	Client: netip.MustParseAddr("198.18.0.1"), Time: time.Date(2020, 2, 3, 4, 5, 6, 0, time.FixedZone("", -3600)),
	RequestLine: []byte("GET / HTTP/1.1"), UserAgent: []byte("a\" 200 \\\n\x1b[2Jé"), Status: 404, BodyBytes: 14,
}

const sampleLine = `198.18.0.1 - - [03/Feb/2020:04:05:06 -0100] "GET / HTTP/1.1" 404 14 "-" "a\x22 200 \x5C\x0A\x1B[2J\xC3\xA9"` + "\n"

func TestLinesAreAppendedSoonAndSurviveRotation(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	contentOf := func(path string) string {
		content, _ := os.ReadFile(path)
		return string(content)
	}
	var log Log
	reopen := func() {
		file, err := Open(path)
		require.NoError(t, err)
		log.Switch(file)
	}
	reopen()
	log.Add(&sample)
	require.Eventually(t, func() bool { return contentOf(path) == sampleLine }, time.Minute, time.Millisecond)
	reopen()
	log.Add(&sample)
	require.NoError(t, os.Rename(path, path+".1"))
	reopen()
	log.Add(&sample)
	log.Switch(nil)
	assert.Equal(t, sampleLine+sampleLine, contentOf(path+".1"))
	assert.Equal(t, sampleLine, contentOf(path))
	assert.False(t, log.On())
}

func TestStuckOutputStopsNoRequest(t *testing.T) {
	var log Log
	log.writing.Lock()
	defer log.writing.Unlock()
	long := Entry{RequestLine: []byte(strings.Repeat("x", 1<<20))}
	for range 10 {
		log.Add(&long)
	}
	assert.Equal(t, 2, log.dropped)
}

func TestCheckCreatesNothing(t *testing.T) {
	dir := t.TempDir()
	assert.NoError(t, Check(filepath.Join(dir, "log")))
	assert.NoFileExists(t, filepath.Join(dir, "log"))
	assert.ErrorIs(t, Check(filepath.Join(dir, "absent", "log")), os.ErrNotExist)
	assert.Error(t, Check(dir))
}
