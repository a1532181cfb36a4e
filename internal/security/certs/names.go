package certs

import (
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// keywords are the attributes that RFC 2253 spells by name.
var keywords = map[string]string{
	"2.5.4.3": "CN", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST", "2.5.4.9": "STREET", "2.5.4.10": "O", "2.5.4.11": "OU",
	"0.9.2342.19200300.100.1.1": "UID", "0.9.2342.19200300.100.1.25": "DC",
}

// attributeSET is one part of a distinguished name. Its suffix tells encoding/asn1 that it is a set.
type attributeSET []struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// Subject spells a certificate's subject as Kafka does, which is Java's form of RFC 2253.
// The standard library's form has other keywords and escapes, so ACLs from Kafka would not match it.
func Subject(cert *x509.Certificate) (string, error) {
	var sequence []attributeSET
	if rest, err := asn1.Unmarshal(cert.RawSubject, &sequence); err != nil || len(rest) > 0 {
		return "", errors.New("its subject is malformed")
	}
	var parts []string
	for _, set := range slices.Backward(sequence) {
		var attributes []string
		for _, a := range set {
			var text string
			keyword, known := keywords[a.Type.String()]
			if !known {
				keyword = a.Type.String()
			}
			if _, err := asn1.Unmarshal(a.Value.FullBytes, &text); known && err == nil && a.Value.Tag != asn1.TagNumericString {
				attributes = append(attributes, keyword+"="+escapeValue(text))
			} else {
				attributes = append(attributes, fmt.Sprintf("%s=#%x", keyword, a.Value.FullBytes))
			}
		}
		parts = append(parts, strings.Join(attributes, "+"))
	}
	return strings.Join(parts, ","), nil
}

func escapeValue(text string) string {
	first, end := len(text)-len(strings.TrimLeft(text, " ")), len(strings.TrimRight(text, " "))
	var escaped strings.Builder
	for i, r := range text {
		if i < first || i >= end || strings.ContainsRune(`,=+<>#;"\`, r) {
			escaped.WriteByte('\\')
		}
		escaped.WriteRune(r)
	}
	return escaped.String()
}
