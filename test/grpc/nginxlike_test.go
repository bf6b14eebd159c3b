package grpc_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// A message is any that has a text.
type message = grpc_health_v1.HealthCheckRequest

// echo returns each message, and ends the call when the client does or a message says so.
func echo(_ any, stream grpc.ServerStream) error {
	stream.SetTrailer(metadata.MD{"request_id": metadata.ValueFromIncomingContext(stream.Context(), "request_id")})
	for {
		var m message
		switch err := stream.RecvMsg(&m); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case m.GetService() == "refuse":
			return status.Error(codes.PermissionDenied, "as asked")
		}
		if err := stream.SendMsg(&m); err != nil {
			return err
		}
	}
}

// startNginxlike returns the address of a proxy whose limits would break any stream to which they applied.
func startNginxlike(t *testing.T, upstream string) string {
	dir := t.TempDir()
	build := exec.Command("go", "build", "-buildvcs=false", "-o", dir, "./examples/nginxlike")
	build.Dir = "../.."
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)
	config := fmt.Sprintf("limits = { body_size = 1, body_timeout = '10ms', upstream_timeout = '1s' }\n"+
		"[[host]]\nlisten = '127.0.0.1:0'\nproxy = [{ upstreams = 'h2c://%s' }]", upstream)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "toml"), []byte(config), 0o644))
	proxy := exec.CommandContext(t.Context(), filepath.Join(dir, "nginxlike"), "--config", filepath.Join(dir, "toml"))
	proxy.Env = []string{"DUET_LINK=local", "DUET_DIR=" + dir}
	log, err := proxy.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, proxy.Start())
	t.Cleanup(func() { _ = proxy.Wait() })
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if _, rest, ok := strings.Cut(lines.Text(), " address="); ok {
			return strings.Fields(rest)[0]
		}
	}
	require.FailNow(t, "nginxlike has ended")
	return ""
}

func TestStreamsPassThroughNginxlike(t *testing.T) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer(grpc.UnknownServiceHandler(echo))
	go func() { _ = server.Serve(ln) }()
	defer server.Stop()
	conn, err := grpc.NewClient("passthrough:///"+startNginxlike(t, ln.Addr().String()), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer conn.Close()
	ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(t.Context(), "request_id", "7"), patience)
	defer cancel()
	open := func() grpc.ClientStream {
		stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/test.Echo/Stream")
		require.NoError(t, err)
		return stream
	}
	exchange := func(stream grpc.ClientStream, text string) error {
		var answer message
		err := errors.Join(stream.SendMsg(&message{Service: text}), stream.RecvMsg(&answer))
		require.True(t, err != nil || answer.GetService() == text)
		return err
	}

	long, unanswered, idle := open(), open(), open()
	for i := range 8 {
		require.NoError(t, exchange(long, strings.Repeat(fmt.Sprint(i), 1<<20)))
	}
	time.Sleep(1500 * time.Millisecond) // longer than every limit
	require.NoError(t, exchange(long, "after a pause"))
	require.NoError(t, long.CloseSend())
	assert.ErrorIs(t, long.RecvMsg(new(message)), io.EOF)
	assert.Equal(t, []string{"7"}, long.Trailer().Get("request_id"))

	// The server ends these calls while the client is still sending, before its header and after it.
	answered := open()
	require.NoError(t, exchange(answered, "first"))
	for _, stream := range []grpc.ClientStream{unanswered, answered} {
		assert.ErrorContains(t, exchange(stream, "refuse"), "code = PermissionDenied desc = as asked")
	}

	server.Stop()
	assert.Equal(t, codes.Unavailable, status.Code(idle.RecvMsg(new(message))))
}
