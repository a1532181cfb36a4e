package idstore

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"unsafe"

	"github.com/dchest/siphash"
)

const (
	// KeysMax is how many key generations may be in use at once.
	KeysMax = 4
	// FingerprintBytes is the size of an encoded Fingerprint.
	FingerprintBytes = 16
)

// Generation numbers the fingerprint keys, from 1.
type Generation uint32

// Key is one secret that IDs are fingerprinted with.
type Key struct {
	Generation Generation `cbor:"1,keyasint"`
	Secret     [16]byte   `cbor:"2,keyasint"`
}

// NewKey returns a random key.
func NewKey(g Generation) Key {
	k := Key{Generation: g}
	_, _ = rand.Read(k.Secret[:]) // It never fails.
	return k
}

// Keys are the one to KeysMax keys in use: consecutive generations, newest first.
// New IDs are stored under the first, and looked up under all.
type Keys []Key

// Fingerprint stands for an ID under one key.
type Fingerprint struct {
	_      struct{} `cbor:",toarray"`
	Hi, Lo uint64
}

// ReadFingerprint decodes the first FingerprintBytes of b.
func ReadFingerprint(b []byte) Fingerprint {
	return Fingerprint{Hi: binary.LittleEndian.Uint64(b), Lo: binary.LittleEndian.Uint64(b[8:])}
}

// Append adds f's encoding to dst.
func (f Fingerprint) Append(dst []byte) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(dst, f.Hi), f.Lo)
}

// Less orders fingerprints as runs do.
func (f Fingerprint) Less(g Fingerprint) bool { return f.Hi < g.Hi || f.Hi == g.Hi && f.Lo < g.Lo }

// Compare orders fingerprints as Less does.
func (f Fingerprint) Compare(g Fingerprint) int {
	return cmp.Or(cmp.Compare(f.Hi, g.Hi), cmp.Compare(f.Lo, g.Lo))
}

// Hasher fingerprints the IDs of one namespace with SipHash-2-4-128. It is a small
// immutable value, safe for concurrent use.
type Hasher struct {
	newest Generation
	width  int
	keys   [KeysMax][2]uint64
}

// Hasher returns the hasher for a namespace. Each key is first replaced by its hash
// of the length-prefixed namespace, so no ID of one namespace stands for one of another.
func (keys Keys) Hasher(namespace string) Hasher {
	var room [64]byte
	prefix := append(binary.AppendUvarint(room[:0], uint64(len(namespace))), namespace...)
	h := Hasher{newest: keys[0].Generation, width: len(keys)}
	for i, k := range keys {
		secret := ReadFingerprint(k.Secret[:])
		h.keys[i][0], h.keys[i][1] = siphash.Hash128(secret.Hi, secret.Lo, prefix)
	}
	return h
}

// Prints returns an empty list for h to add to, which reuses buf's memory.
func (h *Hasher) Prints(buf []byte) Prints {
	return Prints{Generation: h.newest, Width: h.width, Data: buf[:0]}
}

// Add appends id's fingerprints to p, which came from h.Prints.
func (h *Hasher) Add(p *Prints, id []byte) {
	for _, k := range h.keys[:h.width] {
		hi, lo := siphash.Hash128(k[0], k[1], id)
		p.Data = Fingerprint{Hi: hi, Lo: lo}.Append(p.Data)
	}
}

// AddString is Add for a string.
func (h *Hasher) AddString(p *Prints, id string) {
	h.Add(p, unsafe.Slice(unsafe.StringData(id), len(id)))
}

// Prints is a list of IDs, each as its fingerprints under every key in use.
// The zero value is an empty list.
type Prints struct {
	Generation Generation // of the newest key
	Width      int        // fingerprints for each ID: 1, except after a rotation
	Data       []byte
}

// Len returns the number of IDs.
func (p Prints) Len() int {
	if p.Width == 0 {
		return 0
	}
	return len(p.Data) / (p.Width * FingerprintBytes)
}

// At returns ID i's fingerprint under the key of generation p.Generation-age, for
// 0 <= age < p.Width. Store an ID under age 0, and look for it under every age.
func (p Prints) At(i, age int) Fingerprint {
	at := (i*p.Width + age) * FingerprintBytes
	return ReadFingerprint(p.Data[at : at+FingerprintBytes])
}

// AppendID adds ID i of other, which was made with the same keys, to p.
func (p *Prints) AppendID(other Prints, i int) {
	size := other.Width * FingerprintBytes
	p.Generation, p.Width = other.Generation, other.Width
	p.Data = append(p.Data, other.Data[i*size:(i+1)*size]...)
}

// AppendTo adds p's encoding to dst.
func (p Prints) AppendTo(dst []byte) []byte {
	dst = binary.LittleEndian.AppendUint32(dst, uint32(p.Generation))
	dst = binary.LittleEndian.AppendUint32(dst, uint32(p.Len()))
	return append(append(dst, byte(p.Width)), p.Data...)
}

var errPrints = errors.New("malformed list of fingerprints")

// ReadPrints decodes what AppendTo wrote at the start of b. The list aliases b.
func ReadPrints(b []byte) (p Prints, rest []byte, err error) {
	const headBytes = 9
	if len(b) < headBytes {
		return Prints{}, nil, errPrints
	}
	p = Prints{Generation: Generation(binary.LittleEndian.Uint32(b)), Width: int(b[8])}
	size := uint64(binary.LittleEndian.Uint32(b[4:])) * uint64(p.Width) * FingerprintBytes
	b = b[headBytes:]
	if p.Width > KeysMax || Generation(p.Width) > p.Generation || size > uint64(len(b)) {
		return Prints{}, nil, errPrints
	}
	p.Data = b[:size:size]
	return p, b[size:], nil
}
