package acl

import (
	"io/fs"
	"testing"

	"github.com/stretchr/testify/require"
)

// The tests of package ext4 compare the rules with the kernel's.
func FuzzParse(f *testing.F) {
	f.Add([]byte(OwnerOnly), uint16(0o640))
	f.Add([]byte(OwnerOnly[:8]+"\x02\x00\x07\x00\x05\x00\x00\x00"+OwnerOnly[8:]), uint16(0o777))
	f.Add([]byte(OwnerOnly[:10]), uint16(0))
	f.Fuzz(func(t *testing.T, stored []byte, perm uint16) {
		list, err := Parse(stored)
		if err != nil || list == "" {
			return
		}
		mode := fs.FileMode(perm).Perm()
		inherited, narrowed := list.Inherit(mode)
		require.Zero(t, narrowed&^mode)
		if inherited != "" {
			_, err := Parse([]byte(inherited))
			require.NoError(t, err)
			require.False(t, list.Chmod(0o700).Permits(5, 5, func(uint32) bool { return true }, 4))
		}
	})
}

func FuzzImport(f *testing.F) {
	f.Add(OwnerOnly.Export())
	f.Add(OwnerOnly.Export()[:15])
	f.Fuzz(func(t *testing.T, value []byte) {
		if list, err := Import(value); err == nil {
			again, err := Import(list.Export())
			require.NoError(t, err)
			require.Equal(t, list, again)
		}
	})
}
