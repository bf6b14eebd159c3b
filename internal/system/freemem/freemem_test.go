package freemem

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
)

const machine = 1 << 20

func tree(files map[string]string) fstest.MapFS {
	root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal:    1024 kB\nMemAvailable:     800 kB\n")}}
	for name, text := range files {
		root[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return root
}

func TestStatus(t *testing.T) {
	for name, c := range map[string]struct {
		files map[string]string
		want  Status
	}{
		"no cgroup": {nil, Status{machine, 800 << 10}},
		"version 2, where the parent is fuller": {map[string]string{
			"proc/self/cgroup":                 "0::/a/b\n",
			"sys/fs/cgroup/a/b/memory.max":     "max\n",
			"sys/fs/cgroup/a/b/memory.high":    "5000\n",
			"sys/fs/cgroup/a/b/memory.current": "1000\n",
			"sys/fs/cgroup/a/memory.max":       "9000\n",
			"sys/fs/cgroup/a/memory.current":   "8900\n",
			"sys/fs/cgroup/a/memory.stat":      "anon 8000\ninactive_file 500\nactive_file 400\n",
		}, Status{5000, 1000}},
		"version 1, in a container that has its cgroup as the root": {map[string]string{
			"proc/self/cgroup":                           "5:cpu,cpuacct:/other\n4:memory:/docker/abc\n0::/\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "7000\n",
			"sys/fs/cgroup/memory/memory.usage_in_bytes": "6000\n",
			"sys/fs/cgroup/memory/memory.stat":           "active_file 1\ntotal_inactive_file 2000\ntotal_active_file 100\n",
		}, Status{7000, 3100}},
		"version 1 without a limit": {map[string]string{
			"proc/self/cgroup":                           "4:memory:/\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n",
		}, Status{machine, 800 << 10}},
	} {
		assert.Equal(t, c.want, read(tree(c.files), machine), name)
	}
	s := Read()
	assert.Positive(t, s.Limit)
	assert.LessOrEqual(t, s.Available, s.Limit)
}

func FuzzStatus(f *testing.F) {
	f.Add("0::/a\n", "MemAvailable: 5 kB\n", "100\n", "200\n", "active_file 300\n")
	f.Fuzz(func(t *testing.T, cgroup, meminfo, limit, usage, stat string) {
		s := read(tree(map[string]string{
			"proc/self/cgroup": cgroup, "proc/meminfo": meminfo,
			"sys/fs/cgroup/memory.max": limit, "sys/fs/cgroup/memory.current": usage, "sys/fs/cgroup/memory.stat": stat,
		}), machine)
		assert.True(t, 0 <= s.Available && s.Available <= s.Limit && s.Limit <= machine, "%+v", s)
	})
}
