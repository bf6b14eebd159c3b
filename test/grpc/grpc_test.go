// Package grpc_test shows that gRPC runs on Duet unchanged. It is a module of
// its own, so that gRPC stays out of users' builds.
package grpc_test

import (
	"context"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/duet/duet/libos"
	"github.com/duet/duet/nic/ring"
)

const patience = 30 * time.Second

func open(t *testing.T, config libos.Config) *libos.Stack {
	config.Dir = t.TempDir()
	st, err := libos.New(config)
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = st.Shutdown(ctx)
	})
	return st
}

func TestOnLocal(t *testing.T) {
	st := open(t, libos.Config{Link: "local"})
	exercise(t, st, st, "127.0.0.1:0")
}

func TestOnRing(t *testing.T) {
	for name, loops := range map[string]int{"one loop": 1, "four loops": 4} {
		t.Run(name, func(t *testing.T) {
			left, right := ring.Pair(1500, loops)
			server := open(t, libos.Config{Device: left, Addr: "198.18.0.2/24", Queues: loops})
			client := open(t, libos.Config{Device: right, Addr: "198.18.0.1/24", Queues: loops})
			exercise(t, server, client, "198.18.0.2:0")
		})
	}
}

func exercise(t *testing.T, serverStack, clientStack *libos.Stack, address string) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	ln, err := serverStack.Listen("tcp", address)
	require.NoError(t, err)
	server, service := grpc.NewServer(), health.NewServer()
	grpc_health_v1.RegisterHealthServer(server, service)
	go func() { _ = server.Serve(ln) }()
	defer server.Stop()

	conn, err := grpc.NewClient("passthrough:///"+ln.Addr().String(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return clientStack.DialContext(ctx, "tcp", address)
		}))
	require.NoError(t, err)
	defer conn.Close()
	client := grpc_health_v1.NewHealthClient(conn)

	t.Run("unary", func(t *testing.T) {
		// Longer than the windows of both HTTP/2 and TCP.
		name := strings.Repeat("x", 1<<20)
		service.SetServingStatus(name, grpc_health_v1.HealthCheckResponse_SERVING)
		var calls sync.WaitGroup
		for range 8 {
			calls.Go(func() {
				answer, err := client.Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: name})
				assert.NoError(t, err)
				assert.Equal(t, grpc_health_v1.HealthCheckResponse_SERVING, answer.GetStatus())
			})
		}
		calls.Wait()
		_, err := client.Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: "absent"})
		assert.Equal(t, codes.NotFound, status.Code(err))
	})

	t.Run("streaming", func(t *testing.T) {
		stream, err := client.Watch(ctx, &grpc_health_v1.HealthCheckRequest{Service: "watched"})
		require.NoError(t, err)
		want := grpc_health_v1.HealthCheckResponse_SERVICE_UNKNOWN
		for i := range 100 {
			answer, err := stream.Recv()
			require.NoError(t, err)
			require.Equal(t, want, answer.GetStatus())
			if want = grpc_health_v1.HealthCheckResponse_SERVING; i%2 == 1 {
				want = grpc_health_v1.HealthCheckResponse_NOT_SERVING
			}
			service.SetServingStatus("watched", want)
		}
		server.Stop()
		for err == nil {
			_, err = stream.Recv()
		}
		assert.Equal(t, codes.Unavailable, status.Code(err))
	})
}
