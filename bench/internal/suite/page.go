//go:build linux

package suite

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

const fetchTimeout = 5 * time.Second

// A page is a request and the body that must answer it.
type page struct{ path, body string }

func (p page) url(r *rig) string { return "http://" + r.target() + p.path }

// check fetches the page on a new connection.
func (p page) check(ctx context.Context, r *rig) error {
	return converse(ctx, r, port, p.fetch)
}

// fetch requests the page on c, which stays open.
func (p page) fetch(c net.Conn) error {
	body, err := get(c, p.path)
	if err == nil && body != p.body {
		return fmt.Errorf("GET %s: wrong body of %d bytes, starting %.32q", p.path, len(body), body)
	}
	return err
}

func get(c net.Conn, path string) (string, error) { return getWithin(c, path, fetchTimeout) }

func getWithin(c net.Conn, path string, timeout time.Duration) (string, error) {
	if err := c.SetDeadline(time.Now().Add(timeout)); err != nil {
		return "", err
	}
	if _, err := fmt.Fprintf(c, "GET %s HTTP/1.1\r\nHost: %s\r\n\r\n", path, c.RemoteAddr()); err != nil {
		return "", err
	}
	response, err := http.ReadResponse(bufio.NewReader(c), nil)
	if err != nil {
		return "", fmt.Errorf("GET %s: %w", path, err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return "", fmt.Errorf("GET %s: %w", path, err)
	case response.StatusCode != http.StatusOK:
		return "", fmt.Errorf("GET %s: status %s", path, response.Status)
	}
	return string(body), nil
}
