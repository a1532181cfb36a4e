package clientconfig

import (
	"bytes"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"
)

// A store's format is told from its content. Java's default type is JKS, and it opens keytool's PKCS12 files under that name too.

var (
	errFormat   = errors.New("it is not a JKS, PKCS12 or PEM store; `keytool -importkeystore -deststoretype PKCS12` converts others")
	errPassword = errors.New("its password is wrong or missing")
)

func isJKS(data []byte) bool { return bytes.HasPrefix(data, []byte{0xfe, 0xed, 0xfe, 0xed}) }

func isPEM(data []byte) bool { return bytes.Contains(data, []byte("-----BEGIN ")) }

// trustStore returns a store's trusted certificates as PEM. As in Java, the certificate of a key counts.
func trustStore(data []byte, password string) (string, error) {
	var trusted []*x509.Certificate
	var err error
	switch {
	case isJKS(data):
		return trustedInJKS(data, password)
	case isPEM(data):
		trusted, err = certificatesOf(string(data))
	default:
		if trusted, err = pkcs12.DecodeTrustStore(data, password); err != nil {
			if _, first, others, failure := pkcs12.DecodeChain(data, password); failure == nil {
				trusted, err = append(others, first), nil
			}
		}
		err = explainPKCS12(err)
	}
	if err == nil && len(trusted) == 0 {
		err = errors.New("it holds no certificate")
	}
	if err != nil {
		return "", err
	}
	var text strings.Builder
	for _, c := range trusted {
		text.WriteString(encode("CERTIFICATE", c.Raw))
	}
	return text.String(), nil
}

func explainPKCS12(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, pkcs12.ErrIncorrectPassword), errors.Is(err, pkcs12.ErrDecryption):
		return errPassword
	case strings.Contains(err.Error(), "error reading P12 data"):
		return errFormat
	}
	return fmt.Errorf("%w; give it as PEM instead", err)
}

func openJKS(data []byte, password string) (keystore.KeyStore, error) {
	store := keystore.New(keystore.WithOrderedAliases(), keystore.WithCaseExactAliases())
	err := store.Load(bytes.NewReader(data), []byte(password))
	switch {
	case err == nil:
	case !strings.Contains(err.Error(), "invalid digest"):
		return store, fmt.Errorf("the JKS store is damaged: %w", err)
	case password != "": // With no password Java skips this last check, and truststores are often used so.
		return store, errPassword
	}
	return store, nil
}

func trustedInJKS(data []byte, password string) (string, error) {
	store, err := openJKS(data, password)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	for _, alias := range store.Aliases() {
		if entry, err := store.GetTrustedCertificateEntry(alias); err == nil {
			text.WriteString(encode("CERTIFICATE", entry.Certificate.Content))
		} else if chain, _ := store.GetPrivateKeyEntryCertificateChain(alias); len(chain) > 0 {
			text.WriteString(encode("CERTIFICATE", chain[0].Content))
		}
	}
	if text.Len() == 0 {
		return "", errors.New("it holds no certificate")
	}
	return text.String(), nil
}

// keyStore returns a store's key, decrypted, and its chain as PEM.
func keyStore(data []byte, storePassword, keyPassword string) (key, chain string, err error) {
	var own tls.Certificate
	switch {
	case isJKS(data):
		return keyInJKS(data, storePassword, keyPassword)
	case isPEM(data):
		own, err = keyPair(string(data), string(data), keyPassword)
	default:
		private, first, others, failure := pkcs12.DecodeChain(data, storePassword)
		if failure != nil {
			return "", "", explainPKCS12(failure)
		}
		own, err = chainFor(private, append([]*x509.Certificate{first}, others...))
	}
	if err != nil {
		return "", "", err
	}
	for _, der := range own.Certificate {
		chain += encode("CERTIFICATE", der)
	}
	der, err := x509.MarshalPKCS8PrivateKey(own.PrivateKey)
	return encode("PRIVATE KEY", der), chain, err
}

func keyInJKS(data []byte, storePassword, keyPassword string) (key, chain string, err error) {
	store, err := openJKS(data, storePassword)
	if err != nil {
		return "", "", err
	}
	aliases := slices.DeleteFunc(store.Aliases(), func(alias string) bool { return !store.IsPrivateKeyEntry(alias) })
	if len(aliases) != 1 {
		return "", "", fmt.Errorf("it holds %d private keys, and must hold one", len(aliases))
	}
	entry, err := store.GetPrivateKeyEntry(aliases[0], []byte(keyPassword))
	if err != nil {
		return "", "", errKeyPassword
	}
	for _, c := range entry.CertificateChain {
		chain += encode("CERTIFICATE", c.Content)
	}
	return encode("PRIVATE KEY", entry.PrivateKey), chain, nil
}

var errKeyPassword = errors.New("the key is encrypted, and ssl.key.password is wrong or missing")

func encode(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

var pemBlock = regexp.MustCompile(`(?s)-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END [A-Z0-9 ]+-----`)

// blocksOf is pem.Decode for text that may have lost its line breaks, as a property's value does.
func blocksOf(text string) (blocks []*pem.Block) {
	for _, m := range pemBlock.FindAllStringSubmatch(text, -1) {
		if block, _ := pem.Decode([]byte(m[0])); block != nil {
			blocks = append(blocks, block)
			continue
		}
		der, _ := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(m[2]), "")) // Bad bytes fail when they are parsed.
		blocks = append(blocks, &pem.Block{Type: m[1], Bytes: der})
	}
	return blocks
}

func certificatesOf(text string) (all []*x509.Certificate, err error) {
	for _, block := range blocksOf(text) {
		if block.Type == "CERTIFICATE" {
			c, failure := x509.ParseCertificate(block.Bytes)
			if err = failure; err == nil { // A bundle of public authorities may have one that Go refuses.
				all = append(all, c)
			}
		}
	}
	switch {
	case len(all) > 0:
		return all, nil
	case err != nil:
		return nil, err
	}
	return nil, errors.New("there is no PEM certificate")
}

func keyPair(keyText, chainText, password string) (tls.Certificate, error) {
	blocks := blocksOf(keyText)
	i := slices.IndexFunc(blocks, func(b *pem.Block) bool { return strings.HasSuffix(b.Type, "PRIVATE KEY") })
	if i < 0 {
		return tls.Certificate{}, errors.New("there is no PEM private key")
	}
	key, err := privateKey(blocks[i], password)
	if err != nil {
		return tls.Certificate{}, err
	}
	certificates, err := certificatesOf(chainText)
	if err != nil {
		return tls.Certificate{}, err
	}
	return chainFor(key, certificates)
}

func privateKey(block *pem.Block, password string) (key any, err error) {
	der, encrypted := block.Bytes, block.Headers["DEK-Info"] != ""
	if encrypted {
		der, _ = x509.DecryptPEMBlock(block, []byte(password)) //nolint:staticcheck // librdkafka's guide makes such keys.
	}
	switch block.Type {
	case "ENCRYPTED PRIVATE KEY":
		return decryptPKCS8(der, password)
	case "RSA PRIVATE KEY":
		key, err = x509.ParsePKCS1PrivateKey(der)
	case "EC PRIVATE KEY":
		key, err = x509.ParseECPrivateKey(der)
	default:
		key, err = x509.ParsePKCS8PrivateKey(der)
	}
	switch {
	case err == nil:
		return key, nil
	case encrypted:
		return nil, errKeyPassword
	}
	return nil, errors.New("the private key is damaged, or is not RSA, ECDSA or Ed25519")
}

func decryptPKCS8(der []byte, password string) (key any, err error) {
	defer func() {
		if recover() != nil { // The library hands the key's own lengths to the cipher, which panics on bad ones.
			key, err = nil, errors.New("the private key is damaged")
		}
	}()
	key, err = pkcs8.ParsePKCS8PrivateKey(der, []byte(password))
	switch {
	case err == nil:
		return key, nil
	case password == "" || strings.Contains(err.Error(), "incorrect password"):
		return nil, errKeyPassword
	}
	return nil, errors.New("the key's encryption is not supported; `openssl pkcs8 -topk8 -v2 aes-256-cbc` converts it")
}

// chainFor picks the key's certificate and its issuers from among a store's, which come in any order.
func chainFor(key any, all []*x509.Certificate) (tls.Certificate, error) {
	own := tls.Certificate{PrivateKey: key}
	signer, ok := key.(crypto.Signer)
	i := slices.IndexFunc(all, func(c *x509.Certificate) bool {
		public, comparable := c.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
		return ok && comparable && public.Equal(signer.Public())
	})
	if i < 0 {
		return own, errors.New("none of the certificates belongs to the private key")
	}
	for i >= 0 {
		last := all[i]
		own.Certificate = append(own.Certificate, last.Raw)
		all = slices.DeleteFunc(all, last.Equal)
		i = slices.IndexFunc(all, func(c *x509.Certificate) bool { return bytes.Equal(c.RawSubject, last.RawIssuer) })
	}
	return own, nil
}
