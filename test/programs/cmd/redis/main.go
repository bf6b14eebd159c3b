// Redis sets and gets keys with go-redis, over TLS and with a password.
package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"flag"

	"github.com/redis/go-redis/v9"

	"github.com/duet/duet/test/programs/internal/load"
)

var (
	server   = flag.String("server", "", "the `address` of Redis")
	password = flag.String("password", "", "the server's password")
	useTLS   = flag.Bool("tls", true, "use TLS")
)

func main() { load.Main(run) }

func run() (err error) {
	var config *tls.Config
	if *useTLS {
		if config, err = load.TLS(); err != nil {
			return err
		}
	}
	// Without retries, every failure of a connection shows.
	pool := redis.NewClient(&redis.Options{
		Addr: *server, Password: *password, TLSConfig: config,
		PoolSize: 256, MaxRetries: -1, DialTimeout: load.Patience, ReadTimeout: load.Patience,
	})
	defer pool.Close()
	return load.Run(func() (load.Client, error) {
		c := client{pool, rand.Text(), load.NewPayload()}
		return c, pool.Set(context.Background(), c.key, []byte(c.payload), 0).Err()
	})
}

type client struct {
	pool    *redis.Client
	key     string
	payload load.Payload
}

func (c client) Exchange() error {
	value, err := c.pool.Get(context.Background(), c.key).Bytes()
	if err != nil {
		return err
	}
	return c.payload.Check(value)
}

func (c client) Close() error { return c.pool.Del(context.Background(), c.key).Err() }
