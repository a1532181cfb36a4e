package kafka

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// readPrefix decides from a request's size, key and version whether to read the rest. It judges each
// as it arrives, since no more may follow a wrong one. The protocol has no reply for a request
// that cannot be decoded, so a refusal closes the connection, as in Kafka.
func (c *conn) readPrefix() (a *api, size int, err error) {
	prefix, err := c.in.peek(sizeBytes)
	if err != nil {
		return nil, 0, err
	}
	if size, err = c.checkSize(prefix); err != nil {
		return nil, 0, err
	}
	if prefix, err = c.in.peek(sizeBytes + 2); err != nil {
		return nil, 0, err
	}
	if a, err = c.checkKey(int16(binary.BigEndian.Uint16(prefix[sizeBytes:])), size); err != nil {
		return nil, 0, err
	}
	if prefix, err = c.in.peek(prefixBytes); err != nil {
		return nil, 0, err
	}
	if version := int16(binary.BigEndian.Uint16(prefix[sizeBytes+2:])); (version < a.min || version > a.max) && a.key != kmsg.ApiVersions.Int16() {
		return nil, 0, fmt.Errorf("%s v%d is not supported; use v%d to v%d", kmsg.NameForKey(a.key), version, a.min, a.max)
	}
	return a, size, nil
}

func (c *conn) checkSize(prefix []byte) (size int, err error) {
	size = int(int32(binary.BigEndian.Uint32(prefix)))
	sizeMax, when := c.server.cfg.RequestBytesMax, "under socket.request.max.bytes"
	if !c.loggedIn {
		sizeMax, when = min(sizeMax, c.strangerFrameMax()), "before a SASL login, which this server requires"
	}
	switch {
	case size >= headerBytesMin && size <= sizeMax:
		return size, nil
	case prefix[0] == 0x16 && prefix[1] == 3:
		return 0, errors.New("the client speaks TLS, and this listener does not")
	case string(prefix) == "GET " || string(prefix) == "POST":
		return 0, errors.New("the client speaks HTTP, and this is the Kafka port")
	}
	return 0, fmt.Errorf("a request has %d bytes, and may have %d to %d %s", size, headerBytesMin, sizeMax, when)
}

func (c *conn) checkKey(key int16, size int) (*api, error) {
	if key < 0 || key >= apiKeysMax || apis[key] == nil {
		return nil, fmt.Errorf("request %d (%s) is not supported", key, kmsg.NameForKey(key))
	}
	a := apis[key]
	switch {
	case !a.beforeLogin && !c.mayAsk():
		return nil, c.refuseEarly(kmsg.NameForKey(key))
	case size > a.frameBytesMax:
		return nil, fmt.Errorf("%s has %d bytes, and may have %d", kmsg.NameForKey(key), size, a.frameBytesMax)
	}
	return a, nil
}
