package codec

import (
	"encoding/binary"
	"errors"
)

// ErrMalformed is the error of a Decoder that met something other than it was asked for.
var ErrMalformed = errors.New("malformed message")

// AppendInts adds signed numbers to dst.
func AppendInts(dst []byte, values ...int64) []byte {
	for _, v := range values {
		dst = binary.AppendVarint(dst, v)
	}
	return dst
}

// AppendUints adds unsigned numbers to dst.
func AppendUints(dst []byte, values ...uint64) []byte {
	for _, v := range values {
		dst = binary.AppendUvarint(dst, v)
	}
	return dst
}

// AppendBytes adds b to dst, keeping nil apart from empty.
func AppendBytes(dst, b []byte) []byte {
	if b == nil {
		return AppendInts(dst, -1)
	}
	return append(AppendInts(dst, int64(len(b))), b...)
}

// AppendString adds s to dst as bytes.
func AppendString(dst []byte, s string) []byte { return append(AppendInts(dst, int64(len(s))), s...) }

// Bit returns 1 for true and 0 for false.
func Bit(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

// Decoder reads what the Append functions wrote. After a failure it returns zeros.
type Decoder struct {
	// Data is what is left to read.
	Data []byte
	bad  bool
}

// Fail marks the message as malformed.
func (d *Decoder) Fail() { d.Data, d.bad = nil, true }

// Int reads a signed number.
func (d *Decoder) Int() int64 {
	v, n := binary.Varint(d.Data)
	if n <= 0 {
		d.Fail()
		return 0
	}
	d.Data = d.Data[n:]
	return v
}

// Uint reads an unsigned number.
func (d *Decoder) Uint() uint64 {
	v, n := binary.Uvarint(d.Data)
	if n <= 0 {
		d.Fail()
		return 0
	}
	d.Data = d.Data[n:]
	return v
}

// Count reads a signed count of the items that follow, each of at least itemBytes.
// It fails if they cannot all be there, so the result is safe to allocate for.
func (d *Decoder) Count(itemBytes int) int {
	n := d.Int()
	if n < 0 || n > int64(len(d.Data)/itemBytes) {
		d.Fail()
		return 0
	}
	return int(n)
}

// Bytes reads a byte string, which aliases the message.
func (d *Decoder) Bytes() []byte {
	n := d.Int()
	if n < -1 || n > int64(len(d.Data)) {
		d.Fail()
	}
	if n == -1 || d.bad {
		return nil
	}
	b := d.Data[:n:n]
	d.Data = d.Data[n:]
	return b
}

// Err returns ErrMalformed if anything so far could not be read.
func (d *Decoder) Err() error {
	if d.bad {
		return ErrMalformed
	}
	return nil
}

// End is Err for a message that must have been read to its last byte.
func (d *Decoder) End() error {
	if len(d.Data) > 0 {
		return ErrMalformed
	}
	return d.Err()
}
