// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Damaged flash files and images.

use super::Dice;
use crate::{
    driver::*,
    flash::{image, place, VERSION_1},
};
use rnic_model::service::{FlashFile, Service};
use rnic_wr::flash::checksum;
use std::fs;

const FILES: u64 = 50;

fn any_image(dice: &mut Dice) -> (ImageType, Vec<u8>, Vec<u8>) {
    let kind = ImageType::new(dice.pick(&[1, 2, 3, 3, 3, 4]));
    let payload = vec![dice.within(28..130) as u8; dice.pick(&[0, 1, 5, 5, 32, 33, 300])];
    (kind, image(kind, &payload), payload)
}

fn spoil(bytes: &mut Vec<u8>, dice: &mut Dice) {
    match dice.within(0..6) {
        0 => bytes.truncate(dice.below(bytes.len() + 1)),
        1 => bytes.push(dice.byte()),
        2 | 3 => dice.damage(bytes),
        _ => {}
    }
}

pub fn case(dice: &mut Dice) -> u64 {
    let (_directory, path) = place();
    for _ in 0..FILES {
        let mut bytes = VERSION_1[..12].to_vec();
        (0..dice.within(0..4)).for_each(|_| bytes.extend(any_image(dice).1));
        spoil(&mut bytes, dice);
        bytes.extend(checksum(&bytes).to_be_bytes());
        let sealed = bytes.clone();
        if dice.one_in(3) {
            spoil(&mut bytes, dice);
        }
        fs::write(&path, &bytes).unwrap();
        let Ok(old) = FlashFile::open(&path) else {
            continue;
        };
        assert_eq!(bytes, sealed, "a damaged file was opened");

        let (kind, mut image, payload) = any_image(dice);
        spoil(&mut image, dice);
        let mut service = Service::new(Some(old.clone()));
        service.write(regs::BUFFERS, &image);
        let request = with!(Flash::default(), len = image.len() as u32);
        if service.flash(&request).unwrap().status != FlashStatus::NONE {
            assert_eq!(fs::read(&path).unwrap(), bytes);
            continue;
        }
        let new = FlashFile::open(&path).unwrap();
        for &(section, _) in ImageType::NAMED {
            let expected = if section == kind {
                Some(&payload[..])
            } else {
                old.section(section)
            };
            assert_eq!(new.section(section), expected);
        }
        assert!(service
            .serial()
            .starts_with(new.section(ImageType::VPD).unwrap_or_default()));
    }
    FILES
}
