package server

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net/http"
	"net/textproto"
	"net/url"
	"sync"
)

// serverContext is the base of each request's context. A ReverseProxy reports a response that
// broke off only if the context names a server.
var serverContext = context.WithValue(context.Background(), http.ServerContextKey, new(http.Server))

// forward gives an HTTP/1.x request to a proxy.
func (s *session) forward(handler http.Handler, upstream *url.URL, head []byte) {
	ctx, hangUp := context.WithCancel(serverContext)
	defer hangUp()
	request, err := s.newRequest(ctx, upstream, head)
	if err != nil {
		s.refuse(http.StatusBadRequest)
		return
	}
	w := &responseWriter{s: s, header: http.Header{}, request: ctx, body: s.newBody()}
	if s.awaitsContinue && s.hasBody() {
		_, _ = s.write([]byte("HTTP/1.1 100 Continue\r\n\r\n"))
	}
	request.Body, w.stopReading = readAhead(w.body, hangUp)
	defer w.stopReading()
	if !completes(handler, w, request) {
		s.abandon()
	} else if w.chunked {
		w.writeTrailer()
	}
}

// completes reports whether the handler sent a whole response.
func completes(handler http.Handler, w http.ResponseWriter, r *http.Request) (whole bool) {
	defer func() {
		if cause := recover(); cause != nil && cause != http.ErrAbortHandler { //nolint:errorlint // it is never wrapped
			panic(cause)
		}
	}()
	handler.ServeHTTP(w, r)
	return true
}

// newRequest reads the fields afresh, since fasthttp rewrites some, such as cookies.
func (s *session) newRequest(ctx context.Context, upstream *url.URL, head []byte) (*http.Request, error) {
	_, fields, _ := bytes.Cut(head, []byte{'\n'})
	header, err := textproto.NewReader(bufio.NewReaderSize(bytes.NewReader(fields), len(fields))).ReadMIMEHeader()
	if header.Del("Host"); s.legacy {
		header.Del("Upgrade")
	}
	request := http.Request{
		Method: string(s.request.Method), URL: upstream, Host: string(s.target.authority), Header: http.Header(header),
		ProtoMajor: 1, ProtoMinor: 1, RemoteAddr: s.stream.RemoteAddr().String(), TLS: s.tls,
	}
	if s.hasBody() {
		request.ContentLength = int64(s.header.ContentLength())
	}
	return request.WithContext(ctx), err
}

// readAhead reads the body on a goroutine of its own, and then watches for the
// client to go. A transport may read long after its call has returned, so it
// gets a pipe. After stop, the input is the session's again.
func readAhead(b *body, hangUp func()) (content io.ReadCloser, stop func()) {
	reader, writer := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		var err error
		if !b.ended.Load() {
			_, err = io.Copy(writer, b)
		}
		if writer.CloseWithError(err); err == nil && b.awaitHangUp() {
			hangUp()
		}
	}()
	return reader, sync.OnceFunc(func() {
		_ = reader.Close()
		b.interrupt()
		<-done
	})
}
