use std::ops::ControlFlow;

use super::*;

fn parse(name: &str, text: impl AsRef<[u8]>, dialect: &Dialect) -> Result<Vec<(u32, u32)>> {
    let mut trace = Trace::parse(text.as_ref(), Path::new(name), dialect)?;
    let mut requests = Vec::new();
    trace.replay(|chunk| {
        requests.extend(chunk.iter().map(|access| (access.key, access.size)));
        ControlFlow::Continue(())
    })?;
    Ok(requests)
}

fn plain(name: &str, text: impl AsRef<[u8]>) -> Vec<(u32, u32)> {
    parse(name, text, &Dialect::default()).unwrap()
}

fn refusal(name: &str, text: impl AsRef<[u8]>) -> String {
    format!("{:#}", parse(name, text, &Dialect::default()).unwrap_err())
}

const UNSIZED: [(u32, u32); 3] = [(0, 0), (1, 0), (0, 0)];
const SIZED: [(u32, u32); 3] = [(0, 10), (1, 20), (0, 10)];

#[test]
fn untidy_files_read_like_clean_ones() {
    for text in [
        "7\n8\n7",
        "# c\r7\r8\r7\r",
        "7\r\n8\r\n7",
        "\u{feff}7\n8\n7\n",
        "page\n7\n8\n7\n",
        "Key\na\nb\na\n",
        "id\nb\nid\n",
        "# it's \"quoted\n\n7\n \r\n  # aside\n8 \n7\n# end",
        "a, b\n\"é\na, b\n",
    ] {
        assert_eq!(plain("t.txt", text), UNSIZED, "{text:?}");
    }
    let utf16: Vec<u8> = "\u{feff}a\r\nb\r\na".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(plain("t.txt", utf16), UNSIZED);
    assert_eq!(plain("t.txt", b"\xe8\n\xe9\n\xe8\n"), UNSIZED);
    assert_eq!(plain("t.zst", zstd::encode_all(&b"a\nb\na\n"[..], 1).unwrap()), UNSIZED);
}

#[test]
fn columns_are_found_by_their_headings() {
    for (name, text) in [
        ("t.txt", "a,10\nb,20\na,10\n"),
        ("t.txt", "key,size\r\na,10\r\nb,20\r\na,10\r\n"),
        ("t.csv", "time;Size;Object ID;\n1;10;a,x;\n;;;\n2;20;a,y;\n3;10;a,x;\n"),
        ("t.csv", "# time, object, size\n1, a, 10\n2, b, 20\n3, a, 10\n"),
        ("t.csv", "\"a,1\",\"10\"\r\n\"a,2\",\"20\"\r\n\"a,1\",10"),
        ("t.txt", "\"a\",\"10\",\n\"b\",20.0,\na,10,\n"),
        ("t.csv", "# time,key,size,\n1,a,10,\n2,b,20,\n3,a,10,\n"),
        ("t.tsv", "name\tbytes\na\t10\nb\t20\na\t10\n"),
    ] {
        assert_eq!(plain(name, text), SIZED, "{text:?}");
    }
}

#[test]
fn flags_overrule_the_file() {
    let columns = |key: &[&str], size: &str| Dialect {
        key_column: key.iter().map(|&column| column.to_owned()).collect(),
        size_column: Some(size.to_owned()),
        ..Dialect::default()
    };
    let rows = "1,23,10\n12,3,20\n1,23,10\n";
    assert_eq!(parse("t", rows, &columns(&["1", "2"], "3")).unwrap(), SIZED);
    assert_eq!(parse("t", format!("disk,at,n\n{rows}"), &columns(&["at"], "n")).unwrap(), SIZED);
    assert!(parse("t", rows, &columns(&["4"], "3")).is_err());

    let whole = Dialect {
        format: Some(Format::Keys),
        no_comments: true,
        header: Some(false),
        ..Dialect::default()
    };
    for text in ["1,1\n1,2\n1,1\n", "#a\n#b\n#a\n"] {
        assert_eq!(parse("t", text, &whole).unwrap(), UNSIZED);
    }
    assert_eq!(parse("t", "key\n1\n", &whole).unwrap().len(), 2);
}

#[test]
fn runs_of_blocks_and_binary_records() {
    assert_eq!(plain("t.lis", "start count\n5 2 0 0\n5  1 0 1\r\n"), UNSIZED);
    let record = |(key, size): (u32, u32)| {
        [&[0; 4][..], &(u64::from(key) << 40).to_le_bytes(), &size.to_le_bytes(), &[0xff; 8]]
            .concat()
    };
    let file = SIZED.map(record).concat();
    assert_eq!(plain("t.oracleGeneral", &file), SIZED);
    assert!(refusal("t.bin", &file[..50]).starts_with("record 3 is cut short"));
    assert!(refusal("t.bin", "1\n".repeat(24)).starts_with("record 1 is not"));
}

#[test]
fn a_bad_line_is_named() {
    for (name, text, message) in [
        ("t.txt", "# c\r\n\r\na,1\r\nb,x\r\nc,3\r\n", "line 4: the size \"x\""),
        ("t.txt", "a,1\n\n# c\nb,2\nc", "line 5: expected 2 columns, found 1"),
        ("t.txt", "7,x\n8,2\n9,3\n", "line 1: the size"),
        ("t.txt", "a\nb\0c\n", "line 2 is not text"),
        ("t.txt", "a;1\u{a0}024\n", "line 1: the size"),
        ("t.txt", "# nothing\n", "it has no requests"),
        ("t.csv", "a,1\nb,4294967296\n", "line 2: the size"),
        ("t.csv", "a,1\n,2\n", "line 2: the key is empty"),
        ("t.csv", "a,1\nb,2\n\"c,2\nd,3\n", "line 3: a quoted field"),
        ("t.csv", "1,2,3\n", "line 1: there are 3 columns"),
        ("t.csv", "Report\n1,2\n3,4\n", "line 1: it has 1 of the 2 columns"),
        ("t.txt", "a;512\nb;65.536\n", "line 2: the size"),
        ("t.txt", "a,512\nb,\"65,536\"\n", "line 2: the size"),
        ("t.txt", "1,2,3\n", "line 1: there are 3 columns"),
        ("t.lis", "1 2\n3\n", "line 2: expected a first block"),
        ("t.lis", "1 99999999999\n", "line 1: a run of"),
    ] {
        let refusal = refusal(name, text);
        assert!(refusal.starts_with(message), "{text:?}: {refusal}");
    }
    let late = "a,1\n".repeat(100_000) + "b,-1\n";
    assert!(refusal("t.txt", &late).starts_with("line 100001: the size"));
    let packed = zstd::encode_all(late.as_bytes(), 1).unwrap();
    assert!(refusal("t.zst", &packed[..packed.len() - 4]).contains("incomplete frame"));
}
