package gocmd

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// archiveOf returns a package of the standard library as the compiler wrote it.
func archiveOf(t testing.TB, path string) []byte {
	out, err := output(exec.Command("go", "list", "-export", "-f={{.Export}}", path))
	require.NoError(t, err)
	archive, err := os.ReadFile(strings.TrimSpace(string(out)))
	require.NoError(t, err)
	return archive
}

func TestObjectsShowTheirImportsAndFingerprints(t *testing.T) {
	archive := archiveOf(t, "container/heap")
	o, err := parseObject(bytes.NewReader(archive))
	require.NoError(t, err)
	assert.Equal(t, []string{"sort"}, o.imports)
	assert.Contains(t, string(archive), string(o.fingerprint[:])+"\n$$\n", "the export data ends with the fingerprint")

	_, err = parseObject(bytes.NewReader(bytes.Replace(archive, []byte(objectMagic), []byte("\x00go199ld"), 1)))
	assert.ErrorIs(t, err, errNotAnObject)
}

func FuzzParseObject(f *testing.F) {
	f.Add(archiveOf(f, "structs"))
	f.Fuzz(func(t *testing.T, archive []byte) {
		if _, err := parseObject(bytes.NewReader(archive)); err != nil {
			assert.ErrorIs(t, err, errNotAnObject)
		}
	})
}

func FuzzImportConfig(f *testing.F) {
	f.Add("# import config\nimportmap a=b\npackagefile b=/dir with=signs/b.a\nmodinfo \"dep\\t" + duetModule + "\\tv1.0.0\\n\"\n")
	f.Fuzz(func(t *testing.T, text string) {
		c := parseImportConfig(text)
		assert.Equal(t, c, parseImportConfig(string(c.format())))
		assert.Contains(t, program{importConfig: c}.duetVersion(), duetModule)
	})
}
