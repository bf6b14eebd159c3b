package nfs

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A script is a server with its reply ready.
type script struct{ reply, calls bytes.Buffer }

func (s *script) Read(p []byte) (int, error)  { return s.reply.Read(p) }
func (s *script) Write(p []byte) (int, error) { return s.calls.Write(p) }

func answering(reply []byte) *script { return &script{reply: *bytes.NewBuffer(reply)} }

func accepted(status uint32, result string) []byte {
	body := append(words(nil, 1, 1, 0, 0, 0, 0, status), result...)
	return append(words(nil, lastFragment|uint32(len(body))), body...)
}

const handle = "\x00\x00\x00\x05abcde\x00\x00\x00"

func TestRemoveNamesTheHandleThatMountGave(t *testing.T) {
	nfsd := answering(accepted(0, ""))
	require.NoError(t, Remove(answering(accepted(0, handle)), nfsd, "/", "file"))
	assert.True(t, bytes.HasSuffix(nfsd.calls.Bytes(), []byte(handle+"\x00\x00\x00\x04file")))
}

func TestRemoveReportsRefusals(t *testing.T) {
	assert.EqualError(t, Remove(answering(accepted(13, "")), nil, "/", "file"), "mount /: RPC status 0, NFS status 13")
	assert.EqualError(t, Remove(answering(accepted(0, handle)), answering(accepted(2, "")), "/", "file"), "remove file: RPC status 0, NFS status 2")
	assert.ErrorIs(t, Remove(answering(accepted(0, handle[:8])), nil, "/", "file"), errMalformed)
}

func FuzzReplies(f *testing.F) {
	f.Add(accepted(0, handle), accepted(0, ""))
	f.Fuzz(func(t *testing.T, mounted, removed []byte) {
		if Remove(answering(mounted), answering(removed), "/", "file") == nil {
			assert.GreaterOrEqual(t, len(removed), len(accepted(0, "")))
		}
	})
}
