package nvme

import (
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme/internal/block"
)

func TestParseURL(t *testing.T) {
	none := url.Values{}
	for text, want := range map[string]location{
		"disk.img":                           {"file", "disk.img", none, 0},
		"/dev/disk/by-path/pci-0000:01:00.0": {"file", "/dev/disk/by-path/pci-0000:01:00.0", none, 0},
		"file:///a/100%#.img":                {"file", "/a/100%#.img", none, 0},
		"file:what?.img?":                    {"file", "what?.img", none, 0},
		"./a:b?io=plain":                     {"file", "./a:b", url.Values{"io": {"plain"}}, 0},
		"pci:0000:01:00.0?ns=2":              {"pci", "0000:01:00.0", url.Values{"ns": {"2"}}, 0},
		"tcp://[::1]:4420/nqn.x:y?digests":   {"tcp", "[::1]:4420/nqn.x:y", url.Values{"digests": {""}}, 0},
		"vhost-user:/run/blk":                {"vhost-user", "/run/blk", none, 0},
		"disk.img?partition=2":               {"file", "disk.img", none, 2},
	} {
		got, err := parseURL(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
}

func TestOpenSaysWhatIsWrong(t *testing.T) {
	for text, want := range map[string]string{
		"":                    "no device is named",
		"file:?readonly":      "no device is named",
		"rdma://host/nqn":     `unknown scheme "rdma"`,
		"a?x=%zz":             "write options like",
		"a?depth=1&depth=2":   "given 2 times",
		"a?partition=0":       "from 1 to 255",
		"a?discard=never":     "like discard=false",
		"a?timeout=5":         "like timeout=5s",
		"a?timeout=-1s":       "make it positive",
		"a?readonly=perhaps":  "like readonly=true",
		"a?memory=lots":       "like memory=64MiB",
		"a?memory=9000000TiB": "at most 1.0 TiB",
		"a?queues=-1":         "1 to 256",
		"a?depth=5000":        "1 to 4096",
	} {
		_, err := Open(text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestOptionsOverrideTheConfig(t *testing.T) {
	c := Config{ReadOnly: true, Depth: 1}
	options, err := url.ParseQuery("timeout=2s&readonly=false&memory=1MiB&queues=3&depth=9&ns=2")
	require.NoError(t, err)
	require.NoError(t, c.takeOptions(options))
	assert.Equal(t, Config{ReadOnly: true, Timeout: 2 * time.Second, Memory: 1 << 20, Queues: 3, Depth: 9}, c)
	assert.Equal(t, url.Values{"ns": {"2"}}, options)
}

func TestImpossibleGeometryIsRefused(t *testing.T) {
	for _, spoil := range []func(*block.Info){
		func(i *block.Info) { i.BlockSize = 520 },
		func(i *block.Info) { i.BlockSize = 0 },
		func(i *block.Info) { i.Size = 0 },
		func(i *block.Info) { i.MaxTransfer = 1 },
		func(i *block.Info) { i.Depth = 0 },
	} {
		d := &fakeDriver{info: plainInfo, memory: make([]byte, reservedMemory)}
		spoil(&d.info)
		_, err := newDevice("fake", d, false)
		assert.Error(t, err, "%+v", d.info)
	}
}

// FuzzURL opens nothing.
func FuzzURL(f *testing.F) {
	f.Add("tcp://host:4420/nqn?timeout=5s&memory=1GiB&readonly&queues=2&depth=8")
	f.Add("a/b:c??")
	f.Fuzz(func(t *testing.T, text string) {
		var c Config
		at, err := parseURL(text)
		if err != nil || c.takeOptions(at.options) != nil {
			return
		}
		require.Contains(t, transports, at.scheme)
		require.NotEmpty(t, at.target)
		if config, err := c.forTransport(); err == nil {
			require.True(t, config.Memory > reservedMemory && config.Queues > 0 && config.Depth > 0 && config.Timeout > 0)
		}
	})
}
