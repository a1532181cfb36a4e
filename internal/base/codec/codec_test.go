package codec

import (
	"bytes"
	"errors"
	"math"
	"testing"
)

func TestStoredBytesStayTheSame(t *testing.T) {
	got := AppendUints(AppendInts(nil, Bit(false), -1, Bit(true), 64), 1, 300)
	got = AppendString(AppendBytes(AppendBytes(got, nil), []byte{}), "ab")
	if want := []byte{0, 1, 2, 0x80, 1, 1, 0xac, 2, 1, 0, 4, 'a', 'b'}; !bytes.Equal(got, want) {
		t.Fatalf("got %x, want %x", got, want)
	}
}

func TestMalformedInputFailsAndThenGivesZeros(t *testing.T) {
	overflow := append(bytes.Repeat([]byte{0xff}, 10), 1, 2)
	for name, c := range map[string]struct {
		data []byte
		read func(*Decoder)
	}{
		"cut number":          {[]byte{0x80}, func(d *Decoder) { d.Int() }},
		"signed overflow":     {overflow, func(d *Decoder) { d.Int() }},
		"unsigned overflow":   {overflow, func(d *Decoder) { d.Uint() }},
		"negative count":      {AppendInts(nil, -1, 1), func(d *Decoder) { d.Count(1) }},
		"count past the end":  {AppendInts(nil, 2, 1, 1, 1), func(d *Decoder) { d.Count(2) }},
		"negative length":     {AppendInts(nil, -2, 1), func(d *Decoder) { d.Bytes() }},
		"length past the end": {AppendInts(nil, math.MaxInt64, 1), func(d *Decoder) { d.Bytes() }},
	} {
		d := Decoder{Data: c.data}
		if c.read(&d); !errors.Is(d.Err(), ErrMalformed) || d.End() == nil {
			t.Errorf("%s was accepted", name)
		}
		if d.Int() != 0 || d.Uint() != 0 || d.Count(1) != 0 || d.Bytes() != nil {
			t.Errorf("%s: the decoder read on", name)
		}
	}
	if d := (Decoder{Data: []byte{0}}); d.Err() != nil || d.End() == nil {
		t.Error("End, and only End, should refuse bytes that are left over")
	}
}

func FuzzRoundTrip(f *testing.F) {
	f.Add(int64(math.MinInt64), uint64(math.MaxUint64), []byte("value"), false)
	f.Add(int64(0), uint64(0), []byte{}, false)
	f.Add(int64(math.MaxInt64), uint64(128), []byte{}, true)
	f.Fuzz(func(t *testing.T, i int64, u uint64, b []byte, null bool) {
		if null {
			b = nil
		}
		data := AppendBytes(AppendUints(AppendInts(nil, i), u), b)
		d := Decoder{Data: data}
		gotI, gotU, gotB := d.Int(), d.Uint(), d.Bytes()
		if gotI != i || gotU != u || !bytes.Equal(gotB, b) || (gotB == nil) != (b == nil) || d.End() != nil {
			t.Fatalf("%x gave %d, %d, %#v, %v", data, gotI, gotU, gotB, d.End())
		}
		d = Decoder{Data: data[:u%uint64(len(data))]}
		if _, _, _ = d.Int(), d.Uint(), d.Bytes(); d.Err() == nil {
			t.Fatalf("a prefix of %x was accepted", data)
		}
	})
}

// FuzzDecoder makes the reads that its first argument chooses, on any bytes.
func FuzzDecoder(f *testing.F) {
	f.Add([]byte{0, 1, 2, 3}, AppendString(AppendInts(nil, -5, 7, 1), "abc"))
	f.Fuzz(func(t *testing.T, reads, data []byte) {
		d := Decoder{Data: data}
		for _, read := range reads {
			before := len(d.Data)
			switch read % 4 {
			case 0:
				d.Int()
			case 1:
				d.Uint()
			case 2:
				if n := d.Count(3); n < 0 || 3*n > len(d.Data) {
					t.Fatalf("a count of %d with %d bytes left", n, len(d.Data))
				}
			case 3:
				if b := d.Bytes(); cap(b) != len(b) {
					t.Fatal("appending to the bytes would overwrite the message")
				}
			}
			if d.Err() == nil && len(d.Data) >= before {
				t.Fatal("a read succeeded and took nothing")
			}
		}
	})
}
