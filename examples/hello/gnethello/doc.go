// Package gnethello is a small HTTP/1.1 server, as a gnet handler, that answers
// every request with [Body]. It runs on gnet and on gnetrun alike, on any
// number of loops:
//
//	err := gnetrun.Run(new(gnethello.Handler), "tcp://:8080")
//
// It skips a request body that has a Content-Length. These it refuses, and
// then closes the connection:
//
//	400  bad syntax, no single Host, or Content-Length with Transfer-Encoding
//	411  any other Transfer-Encoding
//	431  a request line and fields of more than MaxHeadBytes
//	501  CONNECT
//	505  a major version other than 1
//
// It has no timeouts. A client that leaves [MaxUnsentBytes] of responses unread
// is disconnected.
package gnethello
