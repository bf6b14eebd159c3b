// Grpc is an echo service made with grpc-go, or with --server a client of one.
// Both turn keep-alive on, which makes the library set TCP_USER_TIMEOUT.
package main

import (
	"context"
	"flag"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	service "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/keepalive"

	"github.com/duet/duet/test/programs/internal/load"
)

var (
	listen = flag.String("listen", ":50051", "the `address` to serve on")
	server = flag.String("server", "", "the `address` to call")
	stream = flag.Bool("stream", false, "send the messages on one stream, not as a call each")
)

func main() {
	load.Main(func() error {
		if *server != "" {
			return load.Run(connect)
		}
		return serve()
	})
}

type echo struct {
	service.UnimplementedBenchmarkServiceServer
}

func (echo) UnaryCall(_ context.Context, request *service.SimpleRequest) (*service.SimpleResponse, error) {
	return &service.SimpleResponse{Payload: request.GetPayload()}, nil
}

func (echo) StreamingCall(stream service.BenchmarkService_StreamingCallServer) error {
	for {
		request, err := stream.Recv()
		if err == nil {
			err = stream.Send(&service.SimpleResponse{Payload: request.GetPayload()})
		}
		if err != nil {
			return err
		}
	}
}

func serve() error {
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		return err
	}
	s := grpc.NewServer(grpc.KeepaliveParams(keepalive.ServerParameters{Time: 10 * time.Minute}))
	service.RegisterBenchmarkServiceServer(s, echo{})
	load.Ready(listener.Addr())
	return s.Serve(listener)
}

type client struct {
	*grpc.ClientConn
	service service.BenchmarkServiceClient
	stream  service.BenchmarkService_StreamingCallClient // It is nil for unary calls.
	payload load.Payload
}

func connect() (load.Client, error) {
	conn, err := grpc.NewClient(*server, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Minute}))
	if err != nil {
		return nil, err
	}
	c := &client{ClientConn: conn, service: service.NewBenchmarkServiceClient(conn), payload: load.NewPayload()}
	if *stream {
		c.stream, err = c.service.StreamingCall(context.Background())
	}
	return c, err
}

func (c *client) Exchange() error {
	response, err := c.call(&service.SimpleRequest{Payload: &service.Payload{Body: c.payload}})
	if err != nil {
		return err
	}
	return c.payload.Check(response.GetPayload().GetBody())
}

func (c *client) call(request *service.SimpleRequest) (*service.SimpleResponse, error) {
	if c.stream == nil {
		return c.service.UnaryCall(context.Background(), request)
	}
	if err := c.stream.Send(request); err != nil {
		return nil, err
	}
	return c.stream.Recv()
}
