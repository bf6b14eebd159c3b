// Etcdload has each client put a key in etcd, and then read it again and again.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/duet/duet/test/programs/internal/load"
)

var (
	server = flag.String("server", "", "the `address` to read at")
	writer = flag.String("writer", "", "the `address` to write at, if that is another member of the cluster")
)

func main() { load.Main(func() error { return load.Run(connect) }) }

func dial(address string) (*grpc.ClientConn, error) {
	return grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
}

type client struct {
	*grpc.ClientConn
	key     []byte
	payload load.Payload
}

func connect() (load.Client, error) {
	conn, err := dial(*server)
	if err != nil {
		return nil, err
	}
	c := client{conn, []byte(rand.Text()), load.NewPayload()}
	return c, c.put()
}

func (c client) put() error {
	conn, err := dial(cmp.Or(*writer, *server))
	if err != nil {
		return err
	}
	_, err = etcdserverpb.NewKVClient(conn).Put(context.Background(), &etcdserverpb.PutRequest{Key: c.key, Value: c.payload})
	return errors.Join(err, conn.Close())
}

// Exchange makes a linearizable read, for which the member must ask the leader.
func (c client) Exchange() error {
	response, err := etcdserverpb.NewKVClient(c.ClientConn).Range(context.Background(), &etcdserverpb.RangeRequest{Key: c.key})
	if err != nil {
		return err
	}
	if len(response.Kvs) != 1 {
		return fmt.Errorf("key %s has %d values", c.key, len(response.Kvs))
	}
	return c.payload.Check(response.Kvs[0].Value)
}
